// The least or greatest value so far, for expanding within groups. sums.h describes the members.
#pragma once

#include "ops/varying_ewm/sums.h"
#include "stats/extremes.h"

namespace dimwise::DIMWISE_TARGET::varying {

template <class V>
struct ExtremeSoFar {
  static constexpr int kInputs = 1, kSums = 1;
  static constexpr bool kIsCentral = false, kRounds = false;

  V held;  // It is negated for a minimum, and NaN before the first value.

  DIMWISE_INLINE static ExtremeSoFar empty() { return {V(kNan)}; }
  DIMWISE_INLINE MaskOf<V> is_ordinary() const { return is_number(held); }

  DIMWISE_INLINE void add(const VaryingEwmOptions& options, const Reweighing<V>& step,
                          const V (&x)[1], V (& /*lost*/)[1]) {
    const V own = x[0] * sign(options);
    held = select(step.takes, select(own <= held, held, own), held);
  }
  struct Run {
    V factor;

    DIMWISE_INLINE Run(const VaryingEwmOptions& options, const ExtremeSoFar& /*sums*/)
        : factor(sign(options)) {}
    DIMWISE_INLINE void add(ExtremeSoFar& sums, const Reweighing<V>& /*step*/, const V (&x)[1]) {
      sums.held = max(x[0] * factor, sums.held);
    }
  };
  DIMWISE_INLINE void append(const VaryingEwmOptions& /*options*/, const Reweighing<V>& /*stretch*/,
                             const ExtremeSoFar& later, V (& /*lost*/)[1]) {
    held = max(later.held, held);
  }
  DIMWISE_INLINE V value(const VaryingEwmOptions& options, const Weights<V>& /*weights*/) const {
    return held * sign(options);
  }

  // The gradients of the results go back to the step where the extreme changed, and no further.
  struct Influence {
    V slope;

    DIMWISE_INLINE static Influence none() { return {V(0)}; }
    DIMWISE_INLINE V add_result(const VaryingEwmOptions& /*options*/, const ExtremeSoFar& /*sums*/,
                                const Weights<V>& /*weights*/, const V& /*share*/, const V& grad) {
      slope = slope + grad;
      return V(0);
    }
    DIMWISE_INLINE V gradient(int /*k*/, const ExtremeSoFar& after,
                              const ExtremeSoFar& before) const {
      return zero_if(after.held == before.held, slope);
    }
    DIMWISE_INLINE void move_back(const ExtremeSoFar& after, const ExtremeSoFar& before) {
      slope = keep_if(after.held == before.held, slope);
    }
    // Weights have no effect on an extreme.
    DIMWISE_INLINE V at(const auto&... /*unused*/) const { return V(0); }
    DIMWISE_INLINE V on(const auto&... /*unused*/) const { return V(0); }
    DIMWISE_INLINE void decay(const V& /*factor*/, const V& /*own*/) {}
    DIMWISE_INLINE void add(const Influence& other) { slope = slope + other.slope; }
  };

 private:
  DIMWISE_INLINE static V sign(const VaryingEwmOptions& options) {
    return V(sign_for({options.statistic}));
  }
};

}  // namespace dimwise::DIMWISE_TARGET::varying
