// The mean of a varying ewm. sums.h describes the members.
#pragma once

#include "ops/varying_ewm/sums.h"

namespace dimwise::DIMWISE_TARGET::varying {

// A mean is a weighted average of two numbers at each step, and is held
// between them. So it cannot overflow, and that of a constant is exact.
template <class V>
struct DecayedMean {
  static constexpr int kInputs = 1, kSums = 1;
  static constexpr bool kIsCentral = false, kRounds = true;

  V held;

  DIMWISE_INLINE static DecayedMean empty() { return {V(0)}; }
  DIMWISE_INLINE MaskOf<V> is_ordinary() const { return is_finite(held); }

  DIMWISE_INLINE void add(const VaryingEwmOptions& options, const Reweighing<V>& step,
                          const V (&given)[1], V (&lost)[1]) {
    const V x = keep_if(step.takes, given[0]);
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

    DIMWISE_INLINE Run(const VaryingEwmOptions& /*options*/, const DecayedMean& sums)
        : plain(sums.held), least(plain), greatest(plain) {}
    DIMWISE_INLINE void add(DecayedMean& sums, const Reweighing<V>& step, const V (&x)[1]) {
      plain = mul_add(step.earlier * step.share, plain, step.own * step.share * x[0]);
      least = min(x[0], least), greatest = max(x[0], greatest);
      sums.held = clamp(plain, least, greatest);
    }
  };

  DIMWISE_INLINE void append(const VaryingEwmOptions& options, const Reweighing<V>& stretch,
                             const DecayedMean& later, V (&lost)[1]) {
    const V x[] = {later.held};
    add(options, stretch, x, lost);
  }

  DIMWISE_INLINE V value(const VaryingEwmOptions& /*options*/,
                         const Weights<V>& /*weights*/) const {
    return held;
  }

  struct Influence {
    V constant, slope;

    DIMWISE_INLINE static Influence none() { return {V(0), V(0)}; }
    DIMWISE_INLINE V add_result(const VaryingEwmOptions& /*options*/, const DecayedMean& /*sums*/,
                                const Weights<V>& /*weights*/, const V& share, const V& grad) {
      slope = mul_add(grad, share, slope);
      return V(0);
    }
    DIMWISE_INLINE V gradient(int /*k*/, const DecayedMean& /*after*/,
                              const DecayedMean& /*before*/) const {
      return slope;
    }
    DIMWISE_INLINE V at(const DecayedMean& sums, const V& x, const V& /*earlier*/) const {
      return mul_add(slope, finite_or_zero(x - sums.held), constant);
    }
    DIMWISE_INLINE void move_back(const DecayedMean& after, const DecayedMean& before) {
      constant = mul_add(slope, finite_or_zero(before.held - after.held), constant);
    }
    DIMWISE_INLINE V on(const DecayedMean& /*sums*/, const V& weight, const V& /*factor*/,
                        const V& /*own*/) const {
      return constant * weight;
    }
    DIMWISE_INLINE void decay(const V& factor, const V& /*own*/) {
      constant = constant * factor, slope = slope * factor;
    }
    DIMWISE_INLINE void add(const Influence& other) {
      constant = constant + other.constant, slope = slope + other.slope;
    }
  };
};

}  // namespace dimwise::DIMWISE_TARGET::varying
