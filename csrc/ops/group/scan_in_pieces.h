// Gives the gradient of a product or log-sum-exp scan within groups, where the trace (see call.h)
// needs a wider dtype than the input, without allocating a tensor of the input's size.
//
// It goes through the sorted steps a piece at a time, on float64 copies that have one more row at
// each end. The row before a piece holds the scan so far. The gradient that this row gets is then
// given to the row after the previous piece.
#pragma once

#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>

#include <numeric>
#include <ranges>

#include "glue/autograd/pieces.h"
#include "glue/autograd/tools.h"
#include "ops/group/op.h"

namespace dimwise::group {

// The input must be on the CPU, and not be empty.
class ScanInPieces {
 public:
  ScanInPieces(const Arguments& call, const Grouping& grouping, const StatisticSpec& settings)
      : call_(call),
        grouping_(grouping),
        settings_(settings),
        sorted_(grouping.sorted()),
        reverse_(call.flag("reverse")) {}

  void find_gradient(const Tensor& grad, const Tensor& result) const {
    Tensor shape = steps_first(result).unsqueeze(0);
    for (size_t d = 0; d < grouping_.dims.size(); ++d) shape = shape.select(1, 0);
    at::DimVector sizes(shape.sizes());
    sizes[0] = grouping_.steps.expect_int();
    Pieces::for_formula(shape.expand(sizes), result.numel(), 0)
        .for_runs([&](c10::ArrayRef<Piece> run) {
          std::vector<Piece> pieces = run.vec();
          if (reverse_) std::ranges::reverse(pieces);
          sweep(pieces, grad, result);
        });
  }

 private:
  using Steps = c10::List<std::optional<Tensor>>;

  void sweep(const std::vector<Piece>& pieces, const Tensor& grad, const Tensor& result) const {
    const int64_t row_before = reverse_ ? -1 : 0, row_after = reverse_ ? 0 : -1;
    const auto terms = [&](const Tensor& elements, const Tensor& carry) {
      const Tensor rows =
          padded(settings_.skips_nan ? replaced(elements, elements.isnan(), identity()) : elements,
                 identity());
      if (carry.defined()) rows[row_before].copy_(carry);
      return rows;
    };

    std::vector<Tensor> carries(1);
    for (const Piece& piece : pieces | std::views::take(pieces.size() - 1)) {
      const Tensor rows = terms(elements_at(piece, steps_of(piece)), carries.back());
      const Tensor scanned =
          is_product()
              ? invoke("group_cumprod", with_groups_of(piece, {rows}, {false, {}, reverse_}))[0]
              : invoke("group_logcumsumexp", with_groups_of(piece, {rows}, {false, reverse_}))[0];
      carries.push_back(scanned[row_after].clone());
    }

    Tensor of_carry;
    for (const Piece& piece : std::views::reverse(pieces)) {
      const Steps steps = steps_of(piece);
      const Tensor elements = elements_at(piece, steps);
      const Tensor grads = padded(lines_of(grad, piece).index(steps), 0);
      if (of_carry.defined()) grads[row_after].copy_(of_carry);
      const Tensor found =
          invoke("_group_scan_adjoint",
                 with_groups_of(
                     piece, {terms(elements, carries.back()), grads, int64_t(settings_.statistic)},
                     {false, reverse_, call_.flag("exclusive")}))[0];
      carries.pop_back(), of_carry = found[row_before].clone();
      const Tensor own = found.slice(0, 1, -1).to(result.scalar_type());
      if (settings_.skips_nan) own.masked_fill_(elements.isnan(), 0);
      lines_of(result, piece).index_put_(steps, own);
    }
  }

  bool is_product() const { return settings_.statistic == Statistic::Prod; }
  double identity() const { return is_product() ? 1 : -HUGE_VAL; }

  Tensor steps_first(const Tensor& x) const {
    std::vector<int64_t> first(grouping_.dims.size());
    std::iota(first.begin(), first.end(), 0);
    return x.expand_as(call_.self()).movedim(grouping_.dims, first);
  }
  // Every step of a piece's lines.
  Tensor lines_of(const Tensor& x, const Piece& piece) const {
    Tensor lines = steps_first(x);
    for (int64_t d = 1; d < std::ssize(piece.sizes); ++d)
      lines = lines.narrow(d - std::ssize(piece.sizes), piece.origin[d], piece.sizes[d]);
    return lines;
  }
  Steps steps_of(const Piece& piece) const {
    const int64_t begin = piece.origin[0], end = begin + piece.sizes[0];
    Tensor numbers = sorted_.order.defined() ? sorted_.order.slice(0, begin, end)
                                             : at::arange(begin, end, sorted_.offsets.options());
    Steps steps;
    steps.resize(grouping_.dims.size());
    for (size_t d = steps.size() - 1; d > 0; --d) {
      const int64_t size = call_.self().size(grouping_.dims[d]);
      steps.set(d, numbers.remainder(size));
      numbers = numbers.floor_divide(size);
    }
    steps.set(0, numbers);
    return steps;
  }

  Tensor elements_at(const Piece& piece, const Steps& steps) const {
    Tensor x = as_narrowed(call_, lines_of(call_.self(), piece).index(steps));
    if (x.scalar_type() != at::kBFloat16 || is_product()) return x;
    // A float64 carry would not tell one such exponent from a sum of several. They are so far apart
    // that only their order counts, and a logarithm keeps that.
    constexpr double kHuge = 0x1p30, kSpacing = 0x1p20, kPastTheHighest = 0x1p129;
    const Tensor exponents = wide(x).clamp_max(kPastTheHighest);
    const Tensor excess = exponents.abs().div_(kHuge).clamp_min_(1).log2_();
    return exponents.clamp(-kHuge, kHuge).addcmul_(exponents.sign(), excess, kSpacing);
  }

  static Tensor padded(const Tensor& x, double ends) {
    at::DimVector sizes(x.sizes());
    sizes[0] += 2;
    const Tensor rows = at::empty(sizes, x.options().dtype(at::kDouble));
    rows.slice(0, 1, -1).copy_(x);
    rows.slice(0, 0, sizes[0], sizes[0] - 1).fill_(ends);
    return rows;
  }

  // The arguments of an op on a piece's rows: its tensors, the piece's groups, and its options.
  Stack with_groups_of(const Piece& piece, Stack tensors, const Stack& options) const {
    const int64_t begin = piece.origin[0] - 1, rows = piece.sizes[0] + 2;
    const int64_t* const first = sorted_.offsets.const_data_ptr<int64_t>();
    const int64_t* const last = first + sorted_.offsets.numel() - 1;
    const Tensor offsets =
        sorted_.offsets.slice(0, std::upper_bound(first + 1, last + 1, begin) - 1 - first,
                              std::lower_bound(first, last, begin + rows) + 1 - first);
    tensors.insert(
        tensors.end(),
        {std::vector<int64_t>{0}, offsets.numel() - 1, {}, offsets.sub(begin).clamp_(0, rows), {}});
    tensors.insert(tensors.end(), options.begin(), options.end());
    return tensors;
  }

  const Arguments& call_;
  const Grouping& grouping_;
  StatisticSpec settings_;
  Grouping::Sorted sorted_;
  bool reverse_;
};

}  // namespace dimwise::group
