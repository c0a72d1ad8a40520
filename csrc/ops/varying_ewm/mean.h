// The sum and the mean of a varying ewm. sums.h describes the members.
#pragma once

#include "ops/varying_ewm/sums.h"

namespace dimwise::DIMWISE_TARGET::varying {

// A mean is a weighted average of two numbers at each step, and is held
// between them. So it cannot overflow, and that of a constant is exact.
template <class V, bool IsSum>
struct SumOrMean {
  static constexpr int kInputs = 1, kSums = 1;
  static constexpr bool kIsCentral = false, kRounds = true;

  V held;

  DIMWISE_INLINE static SumOrMean empty() { return {V(0)}; }
  DIMWISE_INLINE MaskOf<V> is_ordinary() const { return is_finite(held); }

  DIMWISE_INLINE void add(const VaryingEwmOptions& options, const Reweighing<V>& step,
                          const V (&given)[1], V (&lost)[1]) {
    const V x = keep_if(step.takes, given[0]);
    if (IsSum) {
      if (options.expands) return add_exactly(held, lost[0], x);
      held = mul_add(step.factor, keep_if(step.factor > V(0), held), x);
      return;
    }
    const V kept = select(step.takes, step.earlier * step.share, V(1)), own = step.own * step.share;
    const V before = keep_if(kept > V(0), held);
    const V mean = clamp(mul_add(kept, before, own * x), min(before, x), max(before, x));
    if (options.expands) {
      const V change = own * x - own * held;
      add_exactly(held, lost[0], change);
      held = select(is_finite(change), held, mean);
    } else {
      held = mean;
    }
  }
  // A run holds each mean between the extremes of all its values. That keeps the clamp out of the
  // chain from one step to the next.
  struct Run {
    V plain, least, greatest;

    DIMWISE_INLINE Run(const VaryingEwmOptions& /*options*/, const SumOrMean& sums)
        : plain(sums.held), least(plain), greatest(plain) {}
    DIMWISE_INLINE void add(SumOrMean& sums, const Reweighing<V>& step, const V (&x)[1]) {
      if (IsSum) {
        sums.held = mul_add(step.factor, sums.held, x[0]);
      } else {
        plain = mul_add(step.earlier * step.share, plain, step.own * step.share * x[0]);
        least = min(x[0], least), greatest = max(x[0], greatest);
        sums.held = clamp(plain, least, greatest);
      }
    }
  };

  DIMWISE_INLINE void append(const VaryingEwmOptions& options, const Reweighing<V>& stretch,
                             const SumOrMean& later, V (&lost)[1]) {
    const V x[] = {later.held};
    add(options, stretch, x, lost);
  }

  // A sum goes on decaying through a gap.
  DIMWISE_INLINE V value(const VaryingEwmOptions& /*options*/, const Weights<V>& weights) const {
    if (!IsSum) return held;
    return keep_if(weights.fading.value > V(0), held * weights.fading.value);
  }

  // A sum's polynomial is taken about 0, and has no constant.
  struct Influence {
    V constant, slope;

    DIMWISE_INLINE static Influence none() { return {V(0), V(0)}; }
    // Returns the part of the rate's gradient that does not come by way of the sums.
    DIMWISE_INLINE V add_result(const VaryingEwmOptions& /*options*/, const SumOrMean& sums,
                                const Weights<V>& weights, const V& share, const V& grad) {
      if (!IsSum) {
        slope = mul_add(grad, share, slope);
        return V(0);
      }
      slope = mul_add(grad, weights.fading.value, slope);
      return grad * finite_or_zero(sums.held) * weights.fading.slope;
    }
    DIMWISE_INLINE V gradient(int /*k*/, const SumOrMean& /*after*/,
                              const SumOrMean& /*before*/) const {
      return slope;
    }
    DIMWISE_INLINE V at(const SumOrMean& sums, const V& x, const V& /*earlier*/) const {
      return mul_add(slope, finite_or_zero(x - sums.held), constant);
    }
    DIMWISE_INLINE void move_back(const SumOrMean& after, const SumOrMean& before) {
      if (!IsSum) constant = mul_add(slope, finite_or_zero(before.held - after.held), constant);
    }
    DIMWISE_INLINE V on(const SumOrMean& sums, const V& weight, const V& /*factor*/,
                        const V& /*own*/) const {
      return !IsSum ? constant * weight : slope * finite_or_zero(sums.held);
    }
    DIMWISE_INLINE void decay(const V& factor, const V& /*own*/) {
      constant = constant * factor, slope = slope * factor;
    }
    DIMWISE_INLINE void add(const Influence& other) {
      constant = constant + other.constant, slope = slope + other.slope;
    }
  };
};

template <class V>
using DecayedSum = SumOrMean<V, true>;
template <class V>
using DecayedMean = SumOrMean<V, false>;

}  // namespace dimwise::DIMWISE_TARGET::varying
