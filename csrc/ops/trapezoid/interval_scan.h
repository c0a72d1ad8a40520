// Plans an IntervalScanCall.
#pragma once

#include "glue/call/map.h"
#include "ops/trapezoid/samples.h"

namespace dimwise::trapezoid {

enum class Scanned : uint8_t { Areas, GradientOfY, GradientOfX };

// `terms` has an element for each interval: the value at its end, or the incoming gradient.
inline void scan_intervals(Scanned what, const Samples& samples, const Tensor& terms,
                           const Tensor& result) {
  using Points = IntervalScanCall::Points;
  const bool is_gradient = what != Scanned::Areas;
  IntervalScanCall call{element_for({terms, result}), is_gradient, Points::Coordinates,
                        samples.dx / 2};
  Tensor points = samples.x;
  if (what == Scanned::GradientOfX) {
    points = samples.y, call.points = Points::Values;
  } else if (!points.defined()) {
    call.points = Points::Unread;
  } else if (is_integral(points.scalar_type()) && points.element_size() == 8) {
    call.points = points.scalar_type() == at::kLong ? Points::SignedBits : Points::UnsignedBits;
    points = points.resolve_neg().view(at::kDouble);
  }

  Planner planner(terms, samples.dim);
  // A kernel that ignores its points still fetches them, so the first value stands in.
  const Tensor first = samples.y.narrow(samples.dim, 0, 1);
  planner.read(IntervalScanCall::kStarts, points.defined() ? samples.starts(points) : first);
  planner.read(IntervalScanCall::kEnds, points.defined() ? samples.ends(points) : first);
  if (!is_gradient) planner.read(IntervalScanCall::kFirst, first);
  planner.write(is_gradient ? samples.ends(result) : result);
  Plan& plan = planner.finish();
  if (is_gradient) {
    // The first point's gradient is one step past the others, also if there is only one interval.
    plan.along[0].stride.of[kResult] = result.stride(samples.dim);
    plan.reverse();
  }
  Device(terms).run(call, plan);
}

}  // namespace dimwise::trapezoid
