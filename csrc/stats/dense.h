// The states of windows in which no step is missing. They take in values with no mask and no count,
// and a NaN simply travels through them to the result. core/dense.h says how an engine uses them.
//
// The states that make up one window all have the same pivot, so they join by plain addition.
// restarted() gives an empty state with that pivot. Members that a kernel never reads cost nothing.
#pragma once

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

// The sums of the distances from the pivot, and of their squares.
template <class V>
struct DenseMoments {
  V pivot, first = V(-0.), second = V(-0.);
  MaskOf<V> varies{};  // This tells a constant from distances whose squares underflow.

  DIMWISE_INLINE DenseMoments restarted() const { return {pivot}; }
  DIMWISE_INLINE void add(int /*at*/, const V& x) {
    const V distance = x - pivot;
    first = first + distance, second = mul_add(distance, distance, second);
    varies = varies | (x != pivot);
  }
  DIMWISE_INLINE void join(const DenseMoments& later) {
    first = first + later.first, second = second + later.second, varies = varies | later.varies;
  }
  // n times the sum of the squared deviations from the mean.
  DIMWISE_INLINE V spread(const V& n) const { return mul_add(n, second, -(first * first)); }
};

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
