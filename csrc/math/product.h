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
      V product[] = {state, V(1)};
      run.for_each([&](int chain, int i) { product[chain] = product[chain] * run(i); });
      state = product[0] * product[1];
    } else {
      S plain = state;
      auto is_exact = is_nan(Component<V>(0));  // in no lane
      if (!skips_nan) is_exact = absorb_plainly(plain, run);
      if (!all(is_exact)) {
        absorb_with_care(state, run.map([skips = skips_nan](const V& x) {
          return skips ? select(is_nan(x), constant<V>(1), x) : x;
        }));
      }
      state = {select(is_exact, plain.mantissa, state.mantissa),
               select(is_exact, plain.exponent, state.exponent)};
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
      if (all(is_zero(state.exponent))) return state.mantissa;
      return (state * State<V>::one()).value();
    }
  }

 private:
  // Four narrow factors stay in range together.
  static constexpr int kGroup = is_widest<T> ? 1 : 4;

  // Fails in lanes where a partial product overflowed, which shows at the end, or came near losing
  // digits. The mantissa stays within 2^400 of 1, which leaves room for another, or for a group.
  template <class S, class Run>
  DIMWISE_INLINE static auto absorb_plainly(S& state, const Run& run) {
    using V = decltype(run(0));
    using Real = Component<V>;
    V product[] = {state.mantissa, constant<V>(1)};
    Real least(1);
    run.for_each([&](int chain, int i) {
      product[chain] = product[chain] * run(i);
      if (is_widest<T> || (i & 3) >= 2) least = min(magnitude(product[chain]), least);
    });
    const V both = product[0] * product[1];
    const Real size = magnitude(both);
    const auto kept_digits = (min(size, least) > Real(0x1p-400)) | is_zero(state.mantissa);
    state.mantissa = both;
    if (run.length > 16) state = state * S::one();
    return decltype(is_nan(size))(kept_digits & (size < Real(0x1p400)) &
                                  (both == both));  // NOLINT(misc-redundant-expression)
  }

  template <class S, class Run>
  DIMWISE_INLINE static void absorb_with_care(S& state, const Run& run) {
    DIMWISE_UNROLL_ON_GPU
    for (int first = 0; first < run.length; first += kGroup) {
      if (first % kElementsPerTick == 0) run.tick();
      auto group = run(first);
      DIMWISE_UNROLL
      for (int k = 1; k < kGroup; ++k) {
        if (first + k < run.length) group = group * run(first + k);
      }
      state = state * S::template factor<T>(group);
    }
  }
};

}  // namespace dimwise::DIMWISE_TARGET
