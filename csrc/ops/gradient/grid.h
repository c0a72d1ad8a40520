// How `gradient` depends on its coordinates, in ops that can be differentiated. With s the slopes
// of the intervals and h their widths,
//
//   result[i] = s[lower] + mix (s[upper] - s[lower])
//   mix = base + sign h[lower] / (h[lower] + h[upper])
//
// Inside the line, base is 0 and sign is 1. At an edge sign is 1 - edge_order, and at the last
// point base is edge_order.
#pragma once

#include "ops/diff/op.h"
#include "ops/gradient/intervals.h"

namespace dimwise {

class Grid : Intervals {
 public:
  Grid(const Arguments& call, const Tensor& like)
      : Intervals(like, maybe_wrap_dim("gradient", call.integer("dim"), like.dim())),
        rank_(like.dim()),
        coordinates_(aligned(call.tensor("coordinates"))) {
    width_ = differences(coordinates_);

    const Tensor is_last = aligned(points_.eq(like.sym_size(dim_) - 1)).to(at::kDouble);
    const Tensor is_edge = is_last + aligned(points_.eq(0));
    const auto order = double(call.integer("edge_order"));
    const Tensor sign = 1 - order * is_edge, span = lower(width_) + upper(width_);
    mix_ = order * is_last + sign * lower(width_) / span;
    mix_by_lower_ = sign * upper(width_) / span / span;
    mix_by_upper_ = -sign * lower(width_) / span / span;
  }

  Tensor coordinates_gradient(const Tensor& values, const Tensor& grad) const {
    const auto times_slopes = [&](bool of_upper) {
      const Tensor rises = adjoint("_rises", {values, grad, coordinates_.detach(), dim_, of_upper});
      return times_or_zero(rises, (of_upper ? upper(width_) : lower(width_)).conj().reciprocal());
    };
    const Tensor below = times_slopes(false), above = times_slopes(true), of_mix = above - below;
    // A first-order edge ignores its second interval, whose slope may not be finite.
    const auto times = [](const Tensor& a, const Tensor& b) { return times_or_zero(a, b.conj()); };
    const Tensor of_widths = scattered(times(of_mix, mix_by_lower_), times(of_mix, mix_by_upper_)) -
                             scattered(times(below, 1 - mix_), times(above, mix_)) / width_.conj();
    return diff_adjoint(of_widths, 1, dim_);
  }

  // Returns the tangent of the result that is due to the tangent of the coordinates.
  Tensor tangent(const Tensor& values, const Tensor& of_coordinates) const {
    const Tensor slopes = differences(values) / width_,
                 widens = differences(aligned(of_coordinates));
    const Tensor of_slopes = -slopes / width_ * widens;
    const Tensor of_mix = mix_by_lower_ * lower(widens) + mix_by_upper_ * upper(widens);
    return times_or_zero(1 - mix_, lower(of_slopes)) + times_or_zero(mix_, upper(of_slopes)) +
           times_or_zero(of_mix, upper(slopes) - lower(slopes));
  }

  // Like tangent(), for the transposed op.
  Tensor adjoint_tangent(const Tensor& values, const Tensor& of_coordinates) const {
    const Tensor widens = differences(aligned(of_coordinates)), g = wide(values);
    const Tensor moved = g * (mix_by_lower_ * lower(widens) + mix_by_upper_ * upper(widens));
    const Tensor shares = scattered(g * (1 - mix_), g * mix_);
    return diff_adjoint((scattered(-moved, moved) - shares * widens / width_) / width_, 1, dim_);
  }

 private:
  Tensor aligned(const Tensor& line) const {
    return line.dim() == 1 ? lying_along(line, dim_, rank_) : line;
  }

  int64_t rank_;
  Tensor coordinates_, width_, mix_, mix_by_lower_, mix_by_upper_;
};

}  // namespace dimwise
