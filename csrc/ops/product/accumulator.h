// The accumulator that reduces elements to their product. A floating product is held as a mantissa
// and an exponent, so it overflows or underflows only if the result does.
#pragma once

#include "core/accumulator.h"
#include "simd/unbounded.h"

namespace dimwise::DIMWISE_TARGET {

template <class T>
struct Product {
  using Inputs = Types<T>;
  using Outputs = Types<T>;
  using Lane = ComputeType<T>;
  static constexpr bool kOrdered = false, kHasComplexVectors = true;
  template <class V>
  using State = std::conditional_t<std::is_integral_v<T>, V, Unbounded<V>>;

  bool skips_nan = false;

  template <class V>
  DIMWISE_INLINE State<V> empty() const {
    if constexpr (std::is_integral_v<T>) {
      return V(1);
    } else {
      return Unbounded<V>::one();
    }
  }

  template <class S, class V>
  DIMWISE_INLINE void add(S& state, const V& x) const {
    if constexpr (std::is_integral_v<T>) {
      state = state * x;
    } else {
      state = state * S::template factor<T>(counted(x));
    }
  }

  template <class S, class Block>
  DIMWISE_INLINE void add_block(S& state, const Block& block) const {
    using V = decltype(block(0));
    if constexpr (std::is_integral_v<T>) {
      V product[] = {state, V(1)};
      block.for_each([&](int chain, int i) { product[chain] = product[chain] * block(i); });
      state = product[0] * product[1];
    } else {
      S plain = state;
      auto is_exact = is_nan(Component<V>(0));  // false in every lane
      if (!skips_nan) is_exact = try_plain_product(plain, block);
      if (!all(is_exact)) [[unlikely]] {
        if (!skips_nan)
          is_exact = is_exact | has_special_factor(plain.mantissa, state.mantissa, block.again());
        if (!all(is_exact))
          add_and_renormalise(state,
                              block.map([own = *this](const V& x) { return own.counted(x); }));
      }
      state = {select(is_exact, plain.mantissa, state.mantissa),
               select(is_exact, plain.exponent, state.exponent)};
    }
  }

  template <class S>
  DIMWISE_INLINE void merge(S& state, const S& other) const {
    state = state * other;
  }

  template <int, class V>
  DIMWISE_INLINE V finish(const State<V>& state) const {
    if constexpr (std::is_integral_v<T>) {
      return state;
    } else {
      if (all(is_zero(state.exponent))) return state.mantissa;
      return (state * State<V>::one()).value();
    }
  }

  // Multiplies a block into the mantissa with plain arithmetic, and returns the lanes in which that
  // is accurate. It fails where a partial product overflowed, which still shows at the end, or came
  // close to underflowing. A mantissa that passes is within a factor of 2^400 of 1, so it can be
  // multiplied by another such mantissa, or by kGroup factors.
  template <class S, class Block>
  DIMWISE_INLINE static auto try_plain_product(S& state, const Block& block) {
    using V = decltype(block(0));
    using Real = Component<V>;
    V product[] = {state.mantissa, constant<V>(1)};
    Real least(1);
    block.for_each([&](int chain, int i) {
      product[chain] = product[chain] * block(i);
      if (is_double_precision<T> || (i & 3) >= 2) least = min(magnitude(product[chain]), least);
    });
    const V both = product[0] * product[1];
    const Real size = magnitude(both);
    const auto kept_digits = (min(size, least) > Real(0x1p-400)) | is_zero(state.mantissa);
    state.mantissa = both;
    if (block.length > 16) state = state * S::one();
    return decltype(is_nan(size))(kept_digits & (size < Real(0x1p400)) &
                                  (both == both));  // NOLINT(misc-redundant-expression)
  }

 private:
  template <class V>
  DIMWISE_INLINE V counted(const V& x) const {
    return skips_nan ? select(is_nan(x), constant<V>(1), x) : x;
  }

  // The product of four factors below float64 stays within the range of float64.
  static constexpr int kGroup = is_double_precision<T> ? 1 : 4;

  // Whether a plain product is 0, infinite or NaN because one of its factors is, rather than by
  // underflow or overflow. Such a product need not be redone.
  template <class V, class Block>
  DIMWISE_INLINE static auto has_special_factor(const V& product, const V& before,
                                                const Block& block) {
    if constexpr (is_complex<V>) {
      return false;
    } else {
      const auto is_like = [&](const V& x) { return (abs(x) == abs(product)) | is_nan(x); };
      using Marks = decltype(is_nan(product));
      const Marks is_special = is_zero(product) | is_nan(product - product);
      Marks found = is_like(before);
      if (any(zero_if(found, is_special)))
        block.for_each([&](int /*chain*/, int i) { found = found | is_like(block(i)); });
      return Marks(found & is_special);
    }
  }

  // The slow path, which moves the exponent out of the mantissa after every kGroup factors.
  template <class S, class Block>
  DIMWISE_INLINE static void add_and_renormalise(S& state, const Block& block) {
    DIMWISE_NO_UNROLL
    for (int first = 0; first < block.length; first += kGroup) {
      if (first % kElementsPerPrefetch == 0) block.prefetch();
      auto group = block(first);
      DIMWISE_UNROLL
      for (int k = 1; k < kGroup; ++k) {
        if (first + k < block.length) group = group * block(first + k);
      }
      Product{}.add(state, group);
    }
  }
};

}  // namespace dimwise::DIMWISE_TARGET
