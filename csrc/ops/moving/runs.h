// Covers the windows of rolling and expanding by running states, for the derivatives that no moving
// statistic gives. The line is cut into blocks of the window's length, so that a window is a prefix
// of one block and a suffix of the one before. An expanding window is a prefix alone.
//
// A running state is a linear recurrence whose factor is 0 where a block starts. So it is one call
// of a kernel, whatever the window, and has derivatives of every order.
#pragma once

#include <ATen/ops/arange.h>
#include <ATen/ops/constant_pad_nd.h>

#include "glue/autograd/scans.h"
#include "ops/moving/op.h"

namespace dimwise::moving {

// Either the prefixes or the suffixes of all blocks. Its steps are the elements of the line,
// followed by those that the last centred windows reach past its end.
class Run {
 public:
  // Returns the one or two runs that together cover each window once.
  static std::vector<Run> covering(const Arguments& call, const Tensor& like) {
    const Settings settings(call);
    const int64_t dim = maybe_wrap_dim(call.name(), call.integer("dim"), like.dim());
    const Tensor line = with_rank(like, 1);
    const c10::SymInt length = line.sym_size(dim);
    const bool rolls = settings.kind == kRolling;
    const c10::SymInt before = rolls ? length.min(settings.halo.before) : length;
    const c10::SymInt after =
        rolls && settings.halo.after > 0 ? length.min(settings.halo.after) : 0;

    std::vector<Run> runs{Run(like, dim, before + after + 1, after)};
    if (!rolls) return runs;
    Run& suffixes = runs.emplace_back(runs[0].opposite());
    suffixes.front_ = before, suffixes.back_ = -before - after;
    // A window that starts with a block, or before the line, is all prefix.
    suffixes.is_unread_ = suffixes.elements(suffixes.positions_ - before);
    suffixes.is_unread_ =
        suffixes.is_unread_.lt(0) | suffixes.is_unread_.remainder(suffixes.size_).eq(0);
    return runs;
  }

  // The same blocks, taken in the other direction.
  Run opposite() const {
    Run other = *this;
    other.line_ = line_.opposite();
    return other;
  }

  // These two convert between the shapes of the elements and of the steps.
  Tensor steps(const Tensor& elements, double filler) const {
    return padded(with_rank(elements, 1), 0, overhang_, filler);
  }
  Tensor elements(const Tensor& steps) const { return shaped(padded(steps, 0, -overhang_, 0)); }

  // Gives each result the state of its window's part, or `empty` if it has no part in this run.
  Tensor read(const Tensor& states, double empty) const {
    return where_read(shaped(padded(states, front_, back_, 0)), empty);
  }
  Tensor transposed_read(const Tensor& results) const {
    return padded(with_rank(where_read(results, 0), 1), -front_, -back_, 0);
  }

  // Solves h[t] = factors[t] h[t - 1] + terms[t] within each block.
  Tensor recur(const Tensor& factors, const Tensor& terms) const {
    return line_.recur(replaced(factors, starts(), 0), terms);
  }
  Tensor sum(const Tensor& terms) const { return line_.recur(wide(~starts()), terms); }
  Tensor delayed(const Tensor& x, double first) const {
    return replaced(line_.delayed(x), starts(), first);
  }
  // The running maximum of x, which must hold no NaN. It passes on no derivative.
  Tensor highest(const Tensor& x) const {
    const c10::SymInt length = x.sym_size(line_.dim), blocks = length / size_ + 1;
    const Tensor offsets = (at::arange(blocks + 1, positions_.options()) * size_).clamp_max(length);
    return invoke("group_cummax", {x.detach(), std::vector{line_.dim}, blocks, Tensor(), offsets,
                                   Tensor(), /*skipna=*/false, line_.reverse})[0];
  }
  Tensor starts() const {
    if (!line_.reverse) return positions_.remainder(size_).eq(0);
    return (positions_ + 1).remainder(size_).eq(0) | line_.is_first(positions_);
  }

 private:
  Run(const Tensor& like, int64_t dim, c10::SymInt size, const c10::SymInt& overhang)
      : line_(dim, false),
        is_scalar_(like.dim() == 0),
        size_(std::move(size)),
        overhang_(overhang),
        front_(-overhang) {
    const Tensor line = with_rank(like, 1);
    positions_ = positions_along(dim, line.sym_size(dim) + overhang, line.dim(), line.options());
  }

  // A negative number of steps is cut off.
  Tensor padded(const Tensor& x, const c10::SymInt& front, const c10::SymInt& back,
                double filler) const {
    if (front.maybe_as_int() == 0 && back.maybe_as_int() == 0) return x;
    at::SymDimVector padding(2 * (x.dim() - line_.dim), 0);
    padding.end()[-2] = front, padding.back() = back;
    return at::constant_pad_nd_symint(x, padding, filler);
  }
  Tensor shaped(const Tensor& x) const { return is_scalar_ ? x.squeeze(0) : x; }
  Tensor where_read(const Tensor& results, double otherwise) const {
    return is_unread_.defined() ? replaced(results, is_unread_, otherwise) : results;
  }

  Line line_;
  bool is_scalar_;
  c10::SymInt size_;          // of a block
  c10::SymInt overhang_;      // the number of steps past the end of the line
  c10::SymInt front_, back_;  // the padding that lines the steps up with the results that read them
  Tensor positions_;          // of the steps
  Tensor is_unread_;          // for each result; undefined if they all read this run
};

}  // namespace dimwise::moving
