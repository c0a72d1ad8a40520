// The weighted sums behind the sum, mean, variance and deviation of a scan. They take values in
// order, and need no division to add or merge. Those that hold values are for elements narrower
// than float64, whose powers fit its range and leave it digits to spare. Each starts as zeros, and
// has
//
//   add(spec, factor, own, x)     multiplies the weights by `factor`, and adds x with weight `own`
//   neutral()                     the x to add, with a weight of 0, in the place of a missing one
//   append(factor, later)         multiplies the weights by `factor`, and adds the later values
//   reweigh(spec, x, own, extra)  raises the weight of its value x from `own` to own + extra
//   take_values(count, x, factor) adds x(0) to x(count - 1) as plain steps would, for a state that
//                                 holds their weights and nothing else
//   gain(spec, unit)              the factor that turns a sum or spread into the statistic
//
// They are three types, and not one with OnlyIf members, because nvcc copies a state that has empty
// members a byte at a time.
#pragma once

#include "simd/refined.h"
#include "stats/summary.h"

namespace dimwise::DIMWISE_TARGET {

// Calls f(i) for each i below `count`, in a loop that is unrolled a few times.
template <class F>
DIMWISE_INLINE void for_each_step(int count, const F& f) {
  constexpr int kUnrolled = 8;
  int i = 0;
  DIMWISE_NO_UNROLL
  for (; i + kUnrolled <= count; i += kUnrolled) {
    DIMWISE_UNROLL
    for (int k = 0; k < kUnrolled; ++k) f(i + k);
  }
  DIMWISE_NO_UNROLL
  for (; i < count; ++i) f(i);
}

// The total weight alone, which is all that the gradient of a sum or mean needs.
template <class V>
struct ScanWeight {
  V weight;

  DIMWISE_INLINE void add(const StatisticSpec& /*spec*/, const V& factor, const V& own,
                          const V& /*x*/) {
    weight = mul_add(weight, factor, own);
  }
  DIMWISE_INLINE V neutral() const { return V(0); }
  DIMWISE_INLINE void append(const V& factor, const ScanWeight& later) {
    weight = mul_add(weight, factor, later.weight);
  }
  DIMWISE_INLINE void reweigh(const StatisticSpec& /*spec*/, const V& /*x*/, const V& /*own*/,
                              const V& extra) {
    weight = weight + extra;
  }
  template <class Elements>
  DIMWISE_INLINE void take_values(int /*count*/, const Elements& /*x*/, const V& /*factor*/) {}

  DIMWISE_INLINE V gain(const StatisticSpec& spec, double /*unit*/) const {
    return refined_reciprocal(spec.statistic == Statistic::Sum ? V(1) : weight);
  }
};

template <class V>
struct ScanSum {
  V weight, sum;

  DIMWISE_INLINE void add(const StatisticSpec& /*spec*/, const V& factor, const V& own,
                          const V& x) {
    append(factor, {own, own * x});
  }
  DIMWISE_INLINE V neutral() const { return V(0); }
  DIMWISE_INLINE void append(const V& factor, const ScanSum& later) {
    weight = mul_add(weight, factor, later.weight), sum = mul_add(sum, factor, later.sum);
  }
  DIMWISE_INLINE void reweigh(const StatisticSpec& /*spec*/, const V& x, const V& /*own*/,
                              const V& extra) {
    weight = weight + extra, sum = sum + keep_if(extra > V(0), extra * x);  // x may be infinite.
  }
  template <class Elements>
  DIMWISE_INLINE void take_values(int count, const Elements& x, const V& factor) {
    for_each_step(count, [&](int i) { sum = mul_add(sum, factor, x(i)); });
  }

  DIMWISE_INLINE V gain(const StatisticSpec& spec, double unit) const {
    return ScanWeight<V>{weight}.gain(spec, unit);
  }
  DIMWISE_INLINE V value(const StatisticSpec& spec, double unit) const {
    return sum * gain(spec, unit);
  }
};

// The sums of the distances from the last value, and of their squares. That value has at least
// 1 / n of the weight, where n is the length of the line or 1 / alpha. So spread() cancels a factor
// of at most n, which kMostNarrowWeight bounds. A repeated value adds exactly nothing, so a
// constant has a variance of 0, and one that decays keeps falling.
template <class V>
struct ScanSpread {
  V weight, last, sum, squares;
  // weight^2 - correction * (the sum of the squared weights), found without that subtraction.
  V divisor;

  DIMWISE_INLINE void add(const StatisticSpec& spec, const V& factor, const V& own, const V& x) {
    decay_and_move(factor, x);
    add_weight(factor, own, own * own * V(1 - spec.correction));
  }
  DIMWISE_INLINE V neutral() const { return last; }
  DIMWISE_INLINE void append(const V& factor, const ScanSpread& later) {
    decay_and_move(factor, select(is_zero(later.weight), last, later.last));
    sum = sum + later.sum, squares = squares + later.squares;
    add_weight(factor, later.weight, later.divisor);
  }
  DIMWISE_INLINE void reweigh(const StatisticSpec& spec, const V& x, const V& own, const V& extra) {
    const V distance = x - last, c(spec.correction);
    sum = mul_add(extra, distance, sum);
    squares = mul_add(extra * distance, distance, squares);
    divisor = mul_add(extra, mul_add(V(2), mul_add(-c, own, weight), (V(1) - c) * extra), divisor);
    weight = weight + extra;
  }
  template <class Elements>
  DIMWISE_INLINE void take_values(int count, const Elements& x, const V& factor) {
    last = x(count - 1);
    for_each_step(count, [&](int i) {
      const V distance = x(i) - last;
      sum = mul_add(sum, factor, distance), squares = mul_add(distance, distance, squares * factor);
    });
  }

  // The variance is spread() / divisor. Each has a factor of `weight`, which spares a division.
  DIMWISE_INLINE V spread() const { return mul_add(weight, squares, -(sum * sum)); }
  // This is also true once the spread has decayed far below that of any two float32 numbers.
  DIMWISE_INLINE MaskOf<V> is_constant() const { return spread() < V(0x1p-900); }
  // Just after a gap in an ewm, the spread and divisor can both be near Decay::min_decay. A `unit`
  // of kUnitAfterAGap then keeps their product in range, and otherwise 1 will do.
  DIMWISE_INLINE V gain(const StatisticSpec& spec, double unit) const {
    const V other = spec.statistic == Statistic::Std ? spread() : divisor;
    // The tiny term keeps the gain of a constant finite.
    return refined_reciprocal_root(mul_add(divisor * V(unit * unit), other, V(0x1p-1022))) *
           V(unit);
  }
  DIMWISE_INLINE V value(const StatisticSpec& spec, double unit) const {
    return spread() * gain(spec, unit);
  }
  // The z-score of the last value, which lies sum / weight below the mean.
  DIMWISE_INLINE V z_score(const StatisticSpec& spec, double unit) const {
    const V padded = mul_add(V(spec.eps), divisor, spread()), scaled = divisor * V(unit);
    const V root = refined_reciprocal_root(scaled * V(unit) * (weight * weight * padded));
    return select(padded > V(0x1p-900), (V(0) - sum) * scaled * root, V(kNan));
  }

 private:
  // Decays the sums, and takes them about `pivot`. It leaves the weights as they were.
  DIMWISE_INLINE void decay_and_move(const V& factor, const V& pivot) {
    const V shift = last - pivot, decayed = sum * factor;
    sum = mul_add(weight * factor, shift, decayed);
    squares = mul_add(shift, decayed + sum, squares * factor);
    last = pivot;
  }
  // Decays the weights, and adds some that have this total and this divisor.
  DIMWISE_INLINE void add_weight(const V& factor, const V& more, const V& their_divisor) {
    const V earlier = weight * factor;
    divisor = mul_add(factor * factor, divisor, mul_add(earlier, V(2) * more, their_divisor));
    weight = earlier + more;
  }
};

// The greatest total weight, in units of the last value's, at which a ScanSpread meets the device's
// bound for float32.
inline constexpr int64_t kMostNarrowWeight = int64_t{1} << (kOnGpu ? 28 : 25);

inline constexpr double kUnitAfterAGap = 0x1p250;

// `Order` is the highest power of the values.
template <class V, int Order>
using ScanMoments = std::conditional_t<Order == 0, ScanWeight<V>,
                                       std::conditional_t<Order == 1, ScanSum<V>, ScanSpread<V>>>;

}  // namespace dimwise::DIMWISE_TARGET
