// The sum of a varying ewm. sums.h describes the members.
#pragma once

#include "ops/varying_ewm/sums.h"

namespace dimwise::DIMWISE_TARGET::varying {

// Terms near the end of the range, and infinite ones, are summed apart in a larger unit. So a sum
// that has overflowed comes back, once those terms have decayed or cancelled.
template <class V>
struct DecayedSum {
  static constexpr int kInputs = 1, kSums = 2;
  static constexpr bool kIsCentral = false, kRounds = true;
  static constexpr double kUnit = VaryingEwmOptions::kLargeUnit;

  V held, large;

  DIMWISE_INLINE static DecayedSum empty() { return {V(0), V(0)}; }
  DIMWISE_INLINE MaskOf<V> is_ordinary() const { return is_zero(large); }

  DIMWISE_INLINE void add(const VaryingEwmOptions& options, const Reweighing<V>& step,
                          const V (&given)[1], V (&lost)[2]) {
    const V x = keep_if(step.takes, given[0]);
    const MaskOf<V> is_small = abs(x) < V(VaryingEwmOptions::kLargeTerm);
    append(options, step, {keep_if(is_small, x), zero_if(is_small, x * V(1 / kUnit))}, lost);
  }
  struct Run {
    DIMWISE_INLINE Run(const VaryingEwmOptions& /*options*/, const DecayedSum& /*sums*/) {}
    DIMWISE_INLINE void add(DecayedSum& sums, const Reweighing<V>& step, const V (&x)[1]) {
      sums = {mul_add(step.factor, sums.held, x[0]), V(0)};
    }
  };
  DIMWISE_INLINE void append(const VaryingEwmOptions& options, const Reweighing<V>& stretch,
                             const DecayedSum& later, V (&lost)[2]) {
    if (options.expands) {
      add_exactly(held, lost[0], later.held);
      if (!all(is_zero(later.large))) add_exactly(large, lost[1], later.large);
      return;
    }
    held = mul_add(stretch.factor, held, later.held);
    large = mul_add(stretch.factor, keep_if(stretch.factor > V(0), large), later.large);
    large = zero_if(abs(large) < V(0x1p-1000), large);  // It would stay subnormal, and slow.
  }

  // A sum goes on decaying through a gap.
  DIMWISE_INLINE V value(const VaryingEwmOptions& /*options*/, const Weights<V>& weights) const {
    return times(weights.fading.value);
  }

  struct Influence {
    V slope;

    DIMWISE_INLINE static Influence none() { return {V(0)}; }
    // Returns the part of the rate's gradient that does not come by way of the sums.
    DIMWISE_INLINE V add_result(const VaryingEwmOptions& /*options*/, const DecayedSum& sums,
                                const Weights<V>& weights, const V& /*share*/, const V& grad) {
      slope = mul_add(grad, weights.fading.value, slope);
      return sums.finite().times(grad * weights.fading.slope);
    }
    DIMWISE_INLINE V gradient(const auto&... /*unused*/) const { return slope; }
    // A value's own weight is always 1, and the polynomial is taken about 0.
    DIMWISE_INLINE V at(const auto&... /*unused*/) const { return V(0); }
    DIMWISE_INLINE void move_back(const auto&... /*unused*/) {}
    DIMWISE_INLINE V on(const DecayedSum& sums, const auto&... /*unused*/) const {
      return sums.finite().times(slope);
    }
    DIMWISE_INLINE void decay(const V& factor, const V& /*own*/) { slope = slope * factor; }
    DIMWISE_INLINE void add(const Influence& other) { slope = slope + other.slope; }
  };

 private:
  DIMWISE_INLINE DecayedSum finite() const { return {held, finite_or_zero(large)}; }
  DIMWISE_INLINE V times(const V& factor) const {
    return mul_add(zero_if(is_zero(factor), large * factor), V(kUnit), held * factor);
  }
};

}  // namespace dimwise::DIMWISE_TARGET::varying
