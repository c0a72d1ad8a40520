// The states of windows in which no step is missing. They take in values with no mask and no count,
// and a NaN simply travels through them to the result. core/dense.h says how an engine uses them.
//
// The states that make up one window all have the same pivot, so they join by plain addition.
// restarted() gives an empty state with that pivot. Members that a kernel never reads cost nothing.
#pragma once

#include "simd/refined.h"
#include "stats/summary.h"

namespace dimwise::DIMWISE_TARGET {

// The larger of two values, or NaN if either is NaN.
template <class V>
DIMWISE_INLINE V max_or_nan(V a, const V& b) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  if constexpr (std::is_same_v<V, float>) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
  }
#endif
  return select((a > b) | is_nan(a), a, b);
}

// The sums start at -0 because -0 + x is x for every x, so the compiler drops the first addition.
template <class V>
struct DenseSum {
  V pivot, sum = V(-0.);
  MaskOf<V> varies{};  // whether any value differs from the pivot

  DIMWISE_INLINE DenseSum restarted() const { return {pivot}; }
  DIMWISE_INLINE void add(int /*at*/, const V& x) { sum = sum + x, varies = varies | (x != pivot); }
  DIMWISE_INLINE void join(const DenseSum& later) {
    sum = sum + later.sum, varies = varies | later.varies;
  }
};

// sums[k] is the sum of power k + 1 of the values' distances from a pivot.
template <class V, int Order>
struct DistanceSums {
  V sums[Order];

  DIMWISE_INLINE void add(const V& distance) {
    sums[0] = sums[0] + distance, sums[1] = mul_add(distance, distance, sums[1]);
    if constexpr (Order == 4) {
      const V square = distance * distance;
      sums[2] = mul_add(square, distance, sums[2]), sums[3] = mul_add(square, square, sums[3]);
    }
  }
  DIMWISE_INLINE void join(const DistanceSums& later) {
    DIMWISE_UNROLL
    for (int k = 0; k < Order; ++k) sums[k] = sums[k] + later.sums[k];
  }

  // n times the sum of the squared deviations from the mean.
  DIMWISE_INLINE V spread(const V& n) const { return mul_add(n, sums[1], -(sums[0] * sums[0])); }
  // The sum of a power of those deviations, given the mean's distance. This is the binomial theorem
  // by Horner's rule, with its last two terms joined, since n times the mean is sums[0].
  template <int Power>
  DIMWISE_INLINE V central(const V& mean) const {
    V sum = sums[0] * V(Power - 1);
    if constexpr (Power >= 3) sum = mul_add(-mean, sum, sums[1] * V(Power == 3 ? 3 : 6));
    if constexpr (Power == 4) sum = mul_add(-mean, sum, sums[2] * V(4));
    return mul_add(-mean, sum, sums[Power - 1]);
  }
};

// The same for pairs, with the sum of the products of their distances.
template <class V>
struct PairSums {
  DistanceSums<V, 2> x, y;
  V cross;

  DIMWISE_INLINE void add(const V& of_x, const V& of_y) {
    x.add(of_x), y.add(of_y), cross = mul_add(of_x, of_y, cross);
  }
  DIMWISE_INLINE void join(const PairSums& later) {
    x.join(later.x), y.join(later.y), cross = cross + later.cross;
  }
  DIMWISE_INLINE V co_spread(const V& n) const {
    return mul_add(n, cross, -(x.sums[0] * y.sums[0]));
  }
};

// The first two of those powers, with their pivot.
template <class V>
struct DenseMoments {
  V pivot;
  DistanceSums<V, 2> powers{V(-0.), V(-0.)};
  MaskOf<V> varies{};  // This tells a constant from distances whose squares underflow.

  DIMWISE_INLINE DenseMoments restarted() const { return {pivot}; }
  DIMWISE_INLINE void add(int /*at*/, const V& x) {
    powers.add(x - pivot), varies = varies | (x != pivot);
  }
  DIMWISE_INLINE void join(const DenseMoments& later) {
    powers.join(later.powers), varies = varies | later.varies;
  }
  DIMWISE_INLINE V first() const { return powers.sums[0]; }
  DIMWISE_INLINE V second() const { return powers.sums[1]; }
};

// Gives the z-score in a complete window, from an element's distance from the window's pivot. Both
// its deviation and the variance are multiplied through by the size, which spares two divisions.
struct DenseZScore {
  double size, of_spread, floor;

  DenseZScore(const StatisticSpec& spec, double size)
      : size(size), of_spread(size / (size - spec.correction)), floor(spec.eps * size * size) {}

  template <class T, class V>
  DIMWISE_INLINE V of(const DistanceSums<V, 2>& powers, const V& distance) const {
    const V square = mul_add(powers.spread(V(size)), V(of_spread), V(floor));
    const V deviation = mul_add(distance, V(size), -powers.sums[0]);
    if constexpr (is_double_precision<T>) {
      return deviation / sqrt(select(square > V(0), square, V(kNan)));
    } else {
      return select(square > V(0), deviation * refined_reciprocal_root(square), V(kNan));
    }
  }
};

// A variance with this added needs no test for 0. Both it and its root round to 0 in float32.
inline constexpr double kNegligibleVariance = 0x1p-1000;

// The largest of the values times `sign`, and the number of the first step that has it. Both are in
// the values' own type, so a float32 index is exact only below 2^24.
template <class V>
struct DenseMaximum {
  V sign, best = V(-kInfinity), index = V(0);

  DIMWISE_INLINE DenseMaximum restarted() const { return {sign}; }
  // An empty state keeps its index against -inf. That is right for the first steps of a total,
  // where the index is 0, and a prefix of -inf never wins a join.
  DIMWISE_INLINE void add(int at, const V& x) { join({sign, x * sign, V(at)}); }
  DIMWISE_INLINE void prepend(int at, const V& x) {
    const DenseMaximum later = *this;
    best = x * sign, index = V(at);
    join(later);
  }
  DIMWISE_INLINE void join(const DenseMaximum& later) {
    index = select(later.best > best, later.index, index);
    best = max_or_nan(best, later.best);
  }
};

// The terms  slope * (x - centre)  of a gradient, summed before x is known.
template <class V>
struct DenseLinearTerms {
  V pivot, steepest = V(0);
  V slopes = V(-0.), moment = V(-0.);  // the sums of slope, and of slope * (centre - pivot)

  DIMWISE_INLINE DenseLinearTerms restarted() const { return {pivot}; }
  DIMWISE_INLINE void add(int /*at*/, const V& slope, const V& centre) {
    slopes = slopes + slope, moment = mul_add(slope, centre - pivot, moment);
  }
  DIMWISE_INLINE void join(const DenseLinearTerms& later) {
    slopes = slopes + later.slopes, moment = moment + later.moment;
  }
  DIMWISE_INLINE V at(const V& x) const { return mul_add(x - pivot, slopes, -moment); }
};

}  // namespace dimwise::DIMWISE_TARGET
