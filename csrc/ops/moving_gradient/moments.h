// What both devices need for the gradient of a sum, mean, variance or deviation that
// ExpandingMoments or EwmMoments scans: each result's slope, and one step of the way back.
//
// With w the weight that an element x has in a result, the derivative of that result by x is
//
//   sum, mean    w gain
//   var, std     w gain weight (x - mean),  and twice that for var
//
// where ScanMoments gives gain and weight. A variance's pivot is the last value, so at its own step
// an element is the pivot, and the terms that have been carried back are already its gradient.
#pragma once

#include "ops/moving/plain_scans.h"

namespace dimwise::DIMWISE_TARGET {

// A result's derivative, times its gradient, is  w (slope (x - pivot) + term).  For a sum or mean
// it is  w slope.
template <class V>
struct ResultSlope {
  V slope, term;
};

template <class Scan>
struct MomentSlopes {
  using T = ElementOf<Scan>;
  static constexpr bool kHasTerms = Scan::kOrder == 2, kDecays = Scan::kDecays;
  // A decay bounds how many roundings pile up. Without one, float64 has to compensate.
  template <class V>
  using Sum = typename PrecisionPolicy<false, is_double_precision<T> && !kDecays>::template Sum<V>;

  Scan forward;

 protected:
  // An infinite pivot would spoil the gradients of earlier elements even if no result that covers
  // it has an effect. Those results are NaN in any case, so any number can stand in for it.
  template <class Moments>
  DIMWISE_INLINE static auto finite_pivot(const Moments& moments) {
    return keep_if(is_finite(moments.neutral()), moments.neutral());
  }

  template <class V, class Moments>
  DIMWISE_INLINE ResultSlope<V> slope_of(const Moments& moments, const V& grad, double unit) const {
    const V gain = moments.gain(forward.spec, unit);
    if constexpr (kHasTerms) {
      // The deviation of a constant passes nothing back, even of an infinite gradient.
      const bool is_root = forward.spec.statistic == Statistic::Std;
      V scaled = grad * gain * V(is_root ? 1 : 2);
      if (is_root) scaled = zero_if(moments.is_constant(), scaled);
      return {scaled * moments.weight, -scaled * moments.sum};
    } else {
      return {grad * gain, V(0)};
    }
  }

  // Takes one step's result into what is carried back, and returns the gradient of the step's
  // element if its weight is 1. `shift` is the step's pivot, less that of the step that follows.
  template <class V, class Carried>
  DIMWISE_INLINE static V step_back(Carried& carried, const ResultSlope<V>& own,
                                    [[maybe_unused]] const V& shift,
                                    [[maybe_unused]] const V& earlier) {
    if constexpr (kHasTerms)
      carried.terms = mul_add(shift, carried.slopes.value(), carried.terms) + own.term;
    carried.slopes.add(own.slope);
    V gradient = carried.slopes.value();
    if constexpr (kHasTerms) gradient = carried.terms, carried.terms = carried.terms * earlier;
    if constexpr (kDecays) carried.slopes.scale(earlier);
    return gradient;
  }
};

// Calls f with the scan behind such a gradient, if the call has one, and returns whether it does.
template <StateKind K, class T, class F>
bool with_moment_scan([[maybe_unused]] const MovingGradientCall& call,
                      [[maybe_unused]] const Plan& plan, [[maybe_unused]] const F& f) {
  if constexpr (K == StateKind::Totals || (K == StateKind::Variance && !is_double_precision<T>)) {
    constexpr int kOrder = K == StateKind::Totals ? 0 : 2;
    StatisticSpec spec = call.spec;
    if (kOrder == 2 && !is_narrow_correction(spec.correction)) return false;
    if (const std::optional<Decay>& decay = call.decay) {
      if (!is_moderate(*decay)) return false;
      f(EwmMoments<T, kOrder>{{spec}, *decay});
    } else {
      if (kOrder == 2 && plan.length > kMostNarrowWeight) return false;
      // Every result that covers a value has at least one.
      if (spec.statistic == Statistic::Sum && spec.min_periods == 1) spec.min_periods = 0;
      f(ExpandingMoments<T, kOrder>{{spec}});
    }
    return true;
  } else {
    return false;
  }
}

}  // namespace dimwise::DIMWISE_TARGET
