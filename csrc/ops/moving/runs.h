// Covers the windows of rolling and expanding by running states, for the derivatives that no moving
// statistic gives. The line is cut into blocks of the window's length, so that a window is a prefix
// of one block and a suffix of the one before. An expanding window is a prefix alone.
// Windows with bounds have blocks of uneven lengths.
//
// A running state is a linear recurrence whose factor is 0 where a block starts. So it is one call
// of a kernel, whatever the window, and has derivatives of every order.
#pragma once

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/ones_like.h>
#include <ATen/ops/where.h>
#include <ATen/ops/zeros_like.h>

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
    if (settings.has_bounds) return covering_bounds(call.tensor("bounds"), like, dim);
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
    if (sources_.defined()) {
      return shaped(invoke("group_broadcast",
                           {states.detach(), states, std::vector{line_.dim}, sources_.sym_size(0),
                            sources_, Tensor(), Tensor(), empty})[0]);
    }
    return where_read(shaped(padded(states, front_, back_, 0)), empty);
  }
  Tensor transposed_read(const Tensor& results) const {
    if (sources_.defined()) {
      return invoke("group_sum",
                    {with_rank(results, 1), std::vector{line_.dim}, sources_.sym_size(0), sources_,
                     Tensor(), Tensor(), /*skipna=*/false})[0];
    }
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
    if (blocks_.defined()) {
      return invoke("group_cummax",
                    {x.detach(), std::vector{line_.dim}, length + 1, blocks_.flatten(), Tensor(),
                     Tensor(), /*skipna=*/false, line_.reverse})[0];
    }
    const Tensor offsets = (at::arange(blocks + 1, positions_.options()) * size_).clamp_max(length);
    return invoke("group_cummax", {x.detach(), std::vector{line_.dim}, blocks, Tensor(), offsets,
                                   Tensor(), /*skipna=*/false, line_.reverse})[0];
  }
  Tensor starts() const {
    if (blocks_.defined()) return blocks_.ne(line_.delayed(blocks_));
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

  // Each block ends where the first window that starts after the block's own start does. A window
  // then reaches at most one block back from an edge between two blocks, and one forwards.
  static std::vector<Run> covering_bounds(const Tensor& bounds, const Tensor& like, int64_t dim) {
    const Tensor starts = bounds[0], ends = bounds[1];
    const c10::SymInt length = starts.sym_size(0);
    const Tensor places = at::arange(length + 1, bounds.options());
    const auto count_at = [&](const Tensor& at, const Tensor& each) {
      return at::zeros_like(places).scatter_add(0, at, each);
    };
    const Tensor started = dimwise::cumsum(count_at(starts, at::ones_like(starts)), 0);
    Tensor next = at::cat({ends, places.narrow(0, -1, 1)}).index_select(0, started);
    // Each round doubles the number of edges that have been reached from the first.
    Tensor is_edge = places.eq(0);
    for (int64_t found = 1;
         found < int64_t{1} << 40 && !TORCH_STATICALLY_KNOWN_TRUE(length.sym_lt(found));
         found *= 2) {
      is_edge = is_edge | count_at(next, is_edge.to(at::kLong)).gt(0);
      next = next.index_select(0, next);
    }
    const Tensor following =
        std::get<0>(dimwise::cummin(at::where(is_edge, places, places[-1]), 0, true));
    const Tensor edges = following.index_select(0, starts);

    Run prefixes(like, dim, 1, 0);
    prefixes.blocks_ = lying_along(dimwise::cumsum(is_edge, 0).narrow_symint(0, 0, length), dim,
                                   prefixes.positions_.dim());
    Run suffixes = prefixes.opposite();
    prefixes.sources_ = at::where(edges < ends, ends - 1, -1);
    suffixes.sources_ = at::where(starts < edges, starts, -1);
    return {prefixes, suffixes};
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
  // Only for bounds: each step's block, counted from 1, and the step that each result reads, or -1.
  Tensor blocks_, sources_;
};

}  // namespace dimwise::moving
