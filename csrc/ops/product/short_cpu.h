// The accumulator for products of a few float32 factors. They cannot leave the range of a float64,
// and so need no exponent of their own, which would take most of the time.
#pragma once

#include "core/accumulator.h"

namespace dimwise::DIMWISE_TARGET {

struct ShortProduct {
  using Inputs = Types<float>;
  using Outputs = Types<float>;
  using Lane = double;
  static constexpr bool kOrdered = false;
  template <class V>
  using State = V;

  static bool serves(const Plan& plan) {
    constexpr int64_t kMostFactors = 1022 / 149;  // The least float32 is 2^-149.
    return plan.phase == Phase::Whole && plan.length <= kMostFactors;
  }

  template <class V>
  DIMWISE_INLINE V empty() const {
    return V(1);
  }
  template <class V>
  DIMWISE_INLINE void add(V& state, const V& x) const {
    state = state * x;
  }
  template <class V>
  DIMWISE_INLINE void merge(V& state, const V& other) const {
    state = state * other;
  }
  template <int, class V>
  DIMWISE_INLINE V finish(const V& state) const {
    return state;
  }
};

}  // namespace dimwise::DIMWISE_TARGET
