// The two kernels of a product's gradient. An element's gradient is the product of the other
// factors, times the incoming gradient.
//
// Dividing the whole product by the element gives that, unless a factor is 0, infinite or NaN. So a
// reduction multiplies only the ordinary factors and counts the special ones, and a map then takes
// each element out of that product or of those counts.
#pragma once

#include "core/map.h"
#include "ops/product/accumulator.h"

namespace dimwise::DIMWISE_TARGET {

// A factor, split into what is multiplied and what is counted.
template <class V>
struct Factor {
  using Real = Component<V>;

  V ordinary;  // the factor itself, or just the sign of a zero or an infinity
  Real zeros, infinities, nans;

  DIMWISE_INLINE Factor(const V& x, bool skips_nan) {
    const Real one(1);
    const auto is_not_finite = is_nan(x - x);
    ordinary = select(is_not_finite | is_zero(x), constant<V>(1), x);
    zeros = keep_if(is_zero(x), one);
    nans = keep_if(is_nan(x), Real(skips_nan ? 0 : 1));
    infinities = zero_if(is_nan(x), keep_if(is_not_finite, one));
    if constexpr (is_complex<V>) {
      nans = nans + infinities;
    } else {
      ordinary = select((x == V(-kInfinity)) | (to_bits(x) == to_bits(-V(0))), -one, ordinary);
    }
  }
};

// The reduction. Its first result is the product or its mantissa. Its further statistics are the
// first five parameters of TimesOthers: the mantissa, the exponent and the three counts.
template <class T>
struct Factors {
  using Inputs = Types<T>;
  using Lane = ComputeType<T>;
  using Outputs = Types<Lane>;
  using Statistics = Types<Lane, Lane, double, double, double, double>;
  static constexpr bool kOrdered = false, kIsSlow = true;

  template <class V>
  struct State {
    Unbounded<V> product;
    Component<V> zeros, infinities, nans;
  };

  bool skips_nan, gives_product;

  template <class V>
  DIMWISE_INLINE State<V> empty() const {
    return {Unbounded<V>::one(), {}, {}, {}};
  }

  template <class V, class Block>
  DIMWISE_INLINE void add_block(State<V>& state, const Block& block) const {
    Unbounded<V> plain = state.product;
    // nanprod multiplies its factors one by one, and its result should round the same way here.
    auto is_exact = is_nan(Component<V>(0));  // false in every lane
    if (!(skips_nan && gives_product)) is_exact = Product<T>::try_plain_product(plain, block);
    if (!all(is_exact)) {
      block.again().for_each([&](int /*chain*/, int i) {
        const Factor<V> factor(block(i), skips_nan);
        merge(state, {Unbounded<V>::template factor<T>(factor.ordinary), factor.zeros,
                      factor.infinities, factor.nans});
      });
    }
    state.product = {select(is_exact, plain.mantissa, state.product.mantissa),
                     select(is_exact, plain.exponent, state.product.exponent)};
  }

  template <class V>
  DIMWISE_INLINE void merge(State<V>& state, const State<V>& other) const {
    state = {state.product * other.product, state.zeros + other.zeros,
             state.infinities + other.infinities, state.nans + other.nans};
  }

  template <int K, class V>
  DIMWISE_INLINE auto finish(const State<V>& state) const {
    const Unbounded<V> product = state.product * Unbounded<V>::one();
    if constexpr (K == 0) {
      if (!gives_product) return product.mantissa;
      using Real = Component<V>;
      const Real special = keep_if(state.nans > Real(0), Real(kNan)) +
                           select(state.infinities > Real(0), Real(kInfinity), Real(1)) *
                               zero_if(state.zeros > Real(0), Real(1));
      return select(special == Real(1), product.value(), product.mantissa * special);
    } else if constexpr (K == 1) {
      return product.mantissa;
    } else {
      return K == 2   ? product.exponent
             : K == 3 ? state.zeros
             : K == 4 ? state.infinities
                      : state.nans;
    }
  }
};

// The map. If any other factor is 0 the gradient is 0, even beside an infinity or a NaN.
template <class T>
struct TimesOthers : MapOf<T, 7> {
  bool skips_nan;

  // Sets the last parameter to the product times the gradient, so that an element needs only one
  // division. If a factor is special or that value is near the ends of the range, it is set to NaN,
  // which sends the slice to apply_general().
  template <class V>
  DIMWISE_INLINE void prepare(V (&parameters)[7]) const {
    using Real = Component<V>;
    auto& [mantissa, exponent, zeros, infinities, nans, grad, whole] = parameters;
    whole = times_power_of_two(mantissa, real(exponent)) * grad;
    const auto is_ordinary =
        is_zero(real(zeros + infinities + nans)) & (abs(real(exponent)) < Real(1000)) &
        (is_zero(grad) |
         ((magnitude(whole) > Real(0x1p-1000)) & (magnitude(whole) < Real(0x1p1000))));
    whole = select(is_ordinary, whole, constant<V>(kNan));
  }

  template <class V>
  DIMWISE_INLINE V apply(const V (&parameters)[7], const V& x) const {
    const V& whole = parameters[6];
    V value = whole / x;
    if (any(is_nan(whole))) value = select(is_nan(whole), apply_general(parameters, x), value);
    return skips_nan ? zero_if(is_nan(x), value) : value;
  }

 private:
  template <class V>
  DIMWISE_INLINE V apply_general(const V (&parameters)[7], const V& x) const {
    using Real = Component<V>;
    const auto& [mantissa, exponent, zeros, infinities, nans, grad, whole] = parameters;
    const Factor<V> own(x, skips_nan);
    const Unbounded<V> divisor = Unbounded<V>::of(own.ordinary);
    const V quotient = mantissa / divisor.mantissa;
    V others = times_power_of_two(quotient, real(exponent) - divisor.exponent);
    others = select(real(infinities) > own.infinities, quotient * Real(kInfinity), others);
    others = select(real(nans) > own.nans, quotient * Real(kNan), others);
    return zero_if(real(zeros) > own.zeros, times_or_zero(others, grad));
  }
};

}  // namespace dimwise::DIMWISE_TARGET
