// A summary is a statistic of samples, some of which may be missing. It takes samples in, and gives
// the statistic's value and the terms of its gradient. The accumulators of windows, scans, ewm and
// groups are all made from summaries. This file has the parts that they share.
//
// A summary has kInputs, kOrdered (whether the order of its samples matters) and a State<V> with
//
//   weight             the total weight of its samples, or -inf after a NaN that is not skipped
//   empty(), add(sample), merge(later)
//   value(spec)        the statistic; the caller checks that the weight is enough
//   slope(spec)        the slope and centre of the gradient term that `spec` names
//
// The state may also have
//
//   add_briefly(sample), join(later)
//                      cheaper forms of add and merge, which stay accurate only for a few samples
//   keeps_earlier_pick(spec)
//                      for GradientForm::OneElement: 1 if the result is not the last sample, else 0
//
// For ewm it must have
//
//   add_weighted(sample)   add, for a sample whose weight need not be 1
//   decay_by(factor)       multiplies all weights by the factor
//   decay_far(factor)      the same, for a factor that may have underflowed to 0
//   clear(where)           drops infinities and NaN, so that a factor of 0 then leaves it empty
#pragma once

#include "core/accumulator.h"
#include "simd/unbounded.h"
#include "stats/spec.h"

namespace dimwise::DIMWISE_TARGET {

// An uncompensated sum. Unlike PlainSum it uses plain additions, because in these loops masks and
// products already keep x86's multiply units busy.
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

// The next two do nothing special in a kernel. ops/moving/traced.h overloads them to steer the
// derivatives of whole tensors.

// Returns `value`, which is a better rounding of `formula`, and has the derivative of `formula`.
template <class V>
DIMWISE_INLINE V with_derivative_of(const V& /*formula*/, const V& value) {
  return value;
}
// Returns x times a finite factor that counts as a constant.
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

// A state is scaled so that the squares of its values stay between 1 / kLargestSquare and
// kLargestSquare. The scale itself is limited to kLargestScale.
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

// Says what a state guards against: overflow and underflow, by scaling, and the build-up of
// rounding errors, by compensated sums.
template <bool Scales, bool Compensates>
struct PrecisionPolicy {
  static constexpr bool kScales = Scales;
  template <class V>
  using Sum = std::conditional_t<Compensates, CompensatedSum<V>, LeanSum<V>>;
};
// The policies for elements of type T. States compute in float64, so narrower elements need neither
// guard. ScaledFor is for sums whose error may grow with the window.
template <class T>
using ScaledFor = PrecisionPolicy<is_double_precision<T>, false>;
template <class T>
using CompensatedFor = PrecisionPolicy<is_double_precision<T>, is_double_precision<T>>;

// The type of a member that only some states have. Id makes the empty types distinct, because two
// [[no_unique_address]] members of one type cannot overlap.
//
// Such a member must not come last in its struct. There nvcc 13.0 doubles the struct's size in
// device code, though not its sizeof, so arrays of it overrun their memory.
template <int Id>
struct Absent {};
template <bool Has, class T, int Id>
using OnlyIf = std::conditional_t<Has, T, Absent<Id>>;

template <class V>
using MaskOf = decltype(std::declval<V>() < std::declval<V>());

// One step's value, or pair of values. Its weight is 1 if it is present, 0 if it is a NaN that is
// skipped, and -inf if it is one that is not, which spoils every total that it joins.
template <class V, int N>
struct Sample {
  V x[N];  // 0 if it is missing, except that a summary with kIsExtreme gets NaN
  MaskOf<V> is_present;
  V weight;
};

template <class V>
DIMWISE_INLINE MaskOf<V> is_number(const V& x) {
  return x == x;  // NOLINT(misc-redundant-expression)
}

template <class V, class... More>
DIMWISE_INLINE auto sample_of(const StatisticSpec& spec, const V& x, const More&... more) {
  const MaskOf<V> is_present = (is_number(x) & ... & is_number(more));
  return Sample<V, 1 + sizeof...(More)>{
      {keep_if(is_present, x), keep_if(is_present, more)...},
      is_present,
      select(is_present, V(1), V(spec.skips_nan ? 0 : -kInfinity))};
}

// Its gradient terms do not depend on x, so no centre needs to be stored.
template <class S>
concept HasNoCentre = S::kHasNoCentre;

// The summary finds a maximum, so the samples of a minimum are negated for it.
template <class S>
concept IsExtreme = S::kIsExtreme;

// One term of a result's derivative. See GradientForm in table.h.
template <class V>
struct Slope {
  V slope, centre;

  // Output 0 is the slope times the result's gradient, and output 1 the centre. Both are 0 for a
  // result that is undefined or has no effect, so that no NaN spreads from it.
  template <int K>
  DIMWISE_INLINE V output(const MaskOf<V>& is_defined, const V& grad) const {
    const MaskOf<V> counts = is_defined & (grad != V(0)) & (slope != V(0));
    return keep_if(counts, K == 0 ? slope * grad : centre);
  }
};

// select() for whole states, which consist only of lanes.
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
