// Products, which overflow or underflow only if the result does.
#pragma once

#include "math/run.h"
#include "math/unbounded.h"

namespace dimwise::DIMWISE_TARGET {

template <class T>
struct Product {
  using Element = T;
  using Lane = Wide<T>;
  using Result = T;
  template <class V>
  using State = std::conditional_t<std::is_integral_v<T>, V, Unbounded<V>>;

  bool skips_nan;

  template <class V>
  DIMWISE_INLINE State<V> empty() const {
    if constexpr (std::is_integral_v<T>) {
      return V(1);
    } else {
      return Unbounded<V>::one();
    }
  }

  template <class S, class Run>
  DIMWISE_INLINE void absorb(S& state, const Run& run) const {
    using V = decltype(run(0));
    if constexpr (std::is_integral_v<T>) {
      run.for_each([&](int /*chain*/, int i) { state = state * run(i); });
    } else {
      const V one = constant<V>(1);
      const auto factor = [&](int i) {
        return skips_nan ? select(is_nan(run(i)), one, run(i)) : run(i);
      };
      // Four narrow factors stay in range together.
      constexpr int kGroup = is_widest<T> ? 1 : 4;
      DIMWISE_UNROLL_ON_GPU
      for (int first = 0; first < run.length; first += kGroup) {
        if (first % kElementsPerTick == 0) run.tick();
        V group = factor(first);
        DIMWISE_UNROLL
        for (int k = 1; k < kGroup; ++k) {
          if (first + k < run.length) group = group * factor(first + k);
        }
        state = state * S::template factor<T>(group);
      }
    }
  }

  template <class S>
  DIMWISE_INLINE void merge(S& state, const S& other) const {
    state = state * other;
  }

  template <class V>
  DIMWISE_INLINE V result(const State<V>& state) const {
    if constexpr (std::is_integral_v<T>) {
      return state;
    } else {
      return state.value();
    }
  }
};

}  // namespace dimwise::DIMWISE_TARGET
