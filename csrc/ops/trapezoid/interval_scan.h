// Plans the GPU's scans over intervals: a running integral, and its gradients.
#pragma once

#include "glue/autograd/checkpoints.h"
#include "ops/trapezoid/samples.h"

namespace dimwise::trapezoid {

enum class Scanned : uint8_t { Areas, GradientOfY, GradientOfX };

// Returns the points at the start and at the end of each interval, from which the kernel computes
// the interval's factor. It also sets the members of `call` that describe those points.
inline std::pair<Tensor, Tensor> interval_points(Scanned what, const Samples& samples,
                                                 IntervalScanCall& call) {
  using Points = IntervalScanCall::Points;
  call.points = Points::Coordinates, call.half_width = samples.dx / 2;
  Tensor points = samples.x;
  if (what == Scanned::GradientOfX) {
    points = samples.y, call.points = Points::Values;
  } else if (!points.defined()) {
    // A kernel that ignores its points still fetches them, so the first value stands in.
    const Tensor first = samples.y.narrow(samples.dim, 0, 1);
    call.points = Points::Unread;
    return {first, first};
  } else if (is_integral(points.scalar_type()) && points.element_size() == 8) {
    call.points = points.scalar_type() == at::kLong ? Points::SignedBits : Points::UnsignedBits;
    points = points.resolve_neg().view(at::kDouble);
  }
  return {samples.starts(points), samples.ends(points)};
}

// Writes each interval's share of a gradient to `shares`, summed where that is broadcast.
inline void sum_interval_shares(Scanned what, const Samples& samples, const Tensor& grad,
                                const Tensor& shares) {
  IntervalScanCall call{{}, true, {}, {}, true};
  const auto [starts, ends] = interval_points(what, samples, call);
  call.dtype = element_for({grad, ends});
  const FusedAdjoint fused{.values = ends.expand(grad.sizes()),
                           .paired = starts,
                           .grad = grad,
                           .paired_gradient = shares};
  fused.run(Line(samples.dim, false), launching(call));
}

// Runs the scan and writes `result`. `terms` has an element for each interval: the value at its
// end, or the incoming gradient.
inline void scan_intervals(Scanned what, const Samples& samples, const Tensor& terms,
                           const Tensor& result) {
  const bool is_gradient = what != Scanned::Areas;
  IntervalScanCall call{element_for({terms, result}), is_gradient, {}, {}};
  const auto [starts, ends] = interval_points(what, samples, call);
  Planner planner(terms, samples.dim);
  planner.read(IntervalScanCall::kStarts, starts);
  planner.read(IntervalScanCall::kEnds, ends);
  if (!is_gradient) planner.read(IntervalScanCall::kFirst, samples.y.narrow(samples.dim, 0, 1));
  planner.write(is_gradient ? samples.ends(result) : result);
  Plan& plan = planner.finish();
  if (is_gradient) {
    // The kernel writes the first point's gradient one step past the others. So it needs the stride
    // even if there is only one interval, for which the planner keeps none.
    plan.along[0].stride.of[kResult] = result.stride(samples.dim);
    plan.reverse();
  }
  Device(terms).run(call, plan);
}

}  // namespace dimwise::trapezoid
