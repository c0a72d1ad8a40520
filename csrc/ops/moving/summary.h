// A summary is a statistic of samples, some of which are missing. accumulator.h and
// ewm/accumulator.h make accumulators of it. Its State<V> has
//
//   weight                    of its samples; -inf once it has met a NaN that is not skipped
//   empty(), add(sample), merge(later)
//   value(moving)             the statistic, whatever the weight
//   slope(moving)             the term of the derivative that `moving` names
//
// and may have add_briefly(sample) and join(later), which are cheaper but hold their accuracy only
// for a few samples. One that ewm can weigh has fade(factor), which scales all weights, and
// fade_far(factor), whose factor may have underflowed to 0; and clear(where), after which a factor
// of 0 leaves it empty even if it held an infinity.
#pragma once

#include "core/accumulator.h"
#include "ops/moving/call.h"
#include "simd/unbounded.h"

namespace dimwise::DIMWISE_TARGET {

// A PlainSum that stays on the adders: here, masks and products keep x86's multipliers busy.
template <class V>
struct LeanSum {
  V high;

  DIMWISE_INLINE static LeanSum of(const V& x) { return {x}; }
  DIMWISE_INLINE V value() const { return high; }
  DIMWISE_INLINE void add(const V& x) { high = high + x; }
  DIMWISE_INLINE void add(const LeanSum& other) { add(other.high); }
  DIMWISE_INLINE void scale(const V& factor) { high = high * factor; }
  template <class Mask>
  DIMWISE_INLINE void clear(const Mask& where) {
    high = zero_if(where, high);
  }
};

template <class V>
DIMWISE_INLINE void add_product(LeanSum<V>& sum, const V& a, const V& b) {
  sum.high = mul_add(a, b, sum.high);
}
template <class V>
DIMWISE_INLINE void add_product(CompensatedSum<V>& sum, const V& a, const V& b) {
  sum.add(a * b);
}

// These two say what their derivatives are, for the sake of the lanes in traced.h.

// `value`, which is a better rounding of `formula`.
template <class V>
DIMWISE_INLINE V with_derivative_of(const V& /*formula*/, const V& value) {
  return value;
}
// x times a finite factor that has no derivative.
template <class V>
DIMWISE_INLINE V times_constant(const V& x, const V& factor) {
  return x * factor;
}

template <class V>
DIMWISE_INLINE void rescale(LeanSum<V>& sum, const V& factor) {
  sum.high = times_constant(sum.high, factor);
}
template <class V>
DIMWISE_INLINE void rescale(CompensatedSum<V>& sum, const V& factor) {
  sum.scale(factor);
}

// A state is scaled so that the squares of its values stay between this and its reciprocal, but by
// no more than the second.
template <class V>
inline constexpr double kLargestSquare = 0x1p300;
template <class V>
inline constexpr double kLargestScale = 0x1p1022;

// The power of two that brings a magnitude nearest to 1.
template <class V>
DIMWISE_INLINE V scale_for(const V& peak) {
  return invert_power_of_two(
      floor_to_power_of_two(clamp(peak, V(1 / kLargestScale<V>), V(kLargestScale<V>))));
}

// What float64 arithmetic has to guard against.
template <bool Scales, bool Compensates>
struct Care {
  static constexpr bool kScales = Scales;
  template <class V>
  using Sum = std::conditional_t<Compensates, CompensatedSum<V>, LeanSum<V>>;
};
// For elements of type T, where roundings may pile up with a window's length, and where not.
template <class T>
using RangeOf = Care<is_double_precision<T>, false>;
template <class T>
using DigitsOf = Care<is_double_precision<T>, is_double_precision<T>>;

// The type of a member that only some states have. Id makes the empty types distinct, because two
// [[no_unique_address]] members of one type cannot overlap.
template <int Id>
struct Absent {};
template <bool Has, class T, int Id>
using OnlyIf = std::conditional_t<Has, T, Absent<Id>>;

template <class V>
using MaskOf = decltype(std::declval<V>() < std::declval<V>());

template <class V, int N>
struct Sample {
  V x[N];  // 0 if it is missing
  MaskOf<V> is_present;
  V weight;
};

template <class V>
DIMWISE_INLINE MaskOf<V> is_number(const V& x) {
  return x == x;  // NOLINT(misc-redundant-expression)
}

template <class V, class... More>
DIMWISE_INLINE auto sample_of(const Moving& moving, const V& x, const More&... more) {
  const MaskOf<V> is_present = (is_number(x) & ... & is_number(more));
  return Sample<V, 1 + sizeof...(More)>{
      {keep_if(is_present, x), keep_if(is_present, more)...},
      is_present,
      select(is_present, V(1), V(moving.skips_nan ? 0 : -kInfinity))};
}

// What a factor contributes to the product of those that are neither 0 nor infinite: its sign if it
// is infinite, and 1 if it is 0.
template <class V>
DIMWISE_INLINE V divisor_for(const V& factor) {
  return select(is_zero(factor), V(1),
                select(is_finite(factor), factor, clamp(factor, V(-1), V(1))));
}

// Its terms are the same for any x.
template <class S>
concept HasNoCentre = S::kHasNoCentre;

template <class V>
struct Slope {
  V slope, centre;

  // For a result's `grad`. One that is not defined, or has no effect, gives nothing.
  template <int K>
  DIMWISE_INLINE V output(const MaskOf<V>& is_defined, const V& grad) const {
    const MaskOf<V> counts = is_defined & (grad != V(0)) & (slope != V(0));
    return keep_if(counts, K == 0 ? slope * grad : centre);
  }
};

// A state is made only of lanes.
template <class V, class State>
DIMWISE_INLINE State select_state(const MaskOf<V>& mask, const State& a, State b) {
  DIMWISE_UNROLL
  for (size_t w = 0; w < sizeof(State) / sizeof(V); ++w) {
    V& word = reinterpret_cast<V*>(&b)[w];
    word = select(mask, reinterpret_cast<const V*>(&a)[w], word);
  }
  return b;
}

}  // namespace dimwise::DIMWISE_TARGET
