// Number types for sums, products and powers whose intermediate values may leave the range of
// float64. Float64 lanes go in, and are held with a separate power-of-two scale, which is exact.
#pragma once

#include "simd/exp_log.h"
#include "simd/sums.h"

namespace dimwise::DIMWISE_TARGET {

// Terms above kHugeTerm are divided by kHugeUnit. Either kind of term is then below 2^954, so 2^64
// of them cannot overflow.
inline constexpr double kHugeTerm = 0x1p950, kHugeUnit = 0x1p70;

// A sum of float64 terms that cannot overflow. A parallel scan totals stretches from the middle of
// a line, and such a total can overflow although no prefix of the line does. So huge terms are
// scaled down and summed separately.
template <class V>
struct UnboundedSum {
  CompensatedSum<V> ordinary, huge;

  DIMWISE_INLINE static UnboundedSum of(const V& x) {
    return {CompensatedSum<V>::of(x), CompensatedSum<V>::of(constant<V>(0))};
  }
  DIMWISE_INLINE void add(const V& x) {
    const auto is_huge = magnitude(x) > Component<V>(kHugeTerm);
    if (any(is_huge)) {
      huge.add(select(is_huge, x * Component<V>(1 / kHugeUnit), constant<V>(0)));
      ordinary.add(select(is_huge, constant<V>(0), x));
    } else {
      ordinary.add(x);
    }
  }
  DIMWISE_INLINE void add(const UnboundedSum& other) {
    ordinary.add(other.ordinary);
    huge.add(other.huge);
  }
  // Returns the total as an ordinary sum, which overflows if the total is out of range.
  DIMWISE_INLINE CompensatedSum<V> bounded() const {
    CompensatedSum<V> sum = huge;
    sum.scale(Component<V>(kHugeUnit));
    sum.add(ordinary);
    return sum;
  }
};

// Returns the largest power of two that is at most `size`, clamped to the range [2^-1022, 2^1022]
// that invert_power_of_two() accepts.
template <class V>
DIMWISE_INLINE V clamped_power_of_two(const V& size) {
  // A GPU clamps the exponent as an integer, since a float64 comparison can cost it 32 times as
  // much.
  if constexpr (kOnGpu) {
    const uint32_t exponent = uint32_t(to_bits(size) >> 52) & 0x7ff;
    return from_bits(uint64_t{clamp(exponent, 1u, 2045u)} << 52);
  } else {
    return floor_to_power_of_two(min(max(size, V(0x1p-1022)), V(0x1p1022)));
  }
}

// A number held as mantissa * 2^exponent, for long products. The product of a stretch from the
// middle of a line can overflow although no prefix of the line does, and an earlier 0 times that
// infinity would be NaN.
template <class V>
struct Unbounded {
  using Real = Component<V>;
  V mantissa;
  Real exponent;

  DIMWISE_INLINE static Unbounded one() { return {constant<V>(1), Real(0)}; }
  // Splits x into a mantissa and an exponent. Zero, infinity and NaN stay in the mantissa.
  DIMWISE_INLINE static Unbounded of(const V& x) {
    const Real power = clamped_power_of_two(magnitude(x));
    return {x * invert_power_of_two(power), exponent_of(power)};
  }
  // Prepares an element of type T to be multiplied in. An element narrower than float64 cannot take
  // a mantissa out of range, so it is not split.
  template <class T>
  DIMWISE_INLINE static Unbounded factor(const V& x) {
    return is_double_precision<T> ? of(x) : Unbounded{x, Real(0)};
  }
  DIMWISE_INLINE Unbounded operator*(const Unbounded& other) const {
    const Unbounded product = of(mantissa * other.mantissa);
    return {product.mantissa, product.exponent + (exponent + other.exponent)};
  }
  DIMWISE_INLINE V value() const {
    // On a GPU, a branch is cheaper than the clamps in times_power_of_two().
    if constexpr (kOnGpu) {
      if (abs(exponent) <= 1000) return mantissa * power_of_two(exponent);
    }
    return times_power_of_two(mantissa, exponent);
  }
};

template <class V>
DIMWISE_INLINE Unbounded<V> times_or_zero(const Unbounded<V>& a, const Unbounded<V>& b) {
  const Unbounded<V> product = a * b;
  return {zero_if(is_zero(a.mantissa) | is_zero(b.mantissa), product.mantissa), product.exponent};
}

// Wraps an accumulator of float64 values, and multiplies the values by a power of two that keeps
// their powers up to `Degree` in range. The scale follows the largest magnitude so far. `Inner`
// must have empty(), add_block(block), merge(other), and rescale(ratio) for when the scale changes.
template <class Inner, class Real, int Degree>
struct Scaled {
  Real peak;  // the largest magnitude so far
  Inner inner;

  DIMWISE_INLINE static Scaled empty() { return {Real(0), Inner::empty()}; }

  DIMWISE_INLINE Real scale() const {
    if constexpr (Degree <= 2) {
      // With a peak in [2^-400, 2^470], a sum of 2^64 squares does not overflow, and the square of
      // the peak's ulp does not underflow. The two other scales move any peak into that range.
      return select(peak > Real(0x1p470), Real(0x1p-560),
                    select(peak < Real(0x1p-400), Real(0x1p700), Real(1)));
    } else {
      static_assert(Degree <= 16, "that power of one ulp would underflow");
      return invert_power_of_two(
          floor_to_power_of_two(clamp(peak, Real(0x1p-1022), Real(0x1p1022))));
    }
  }

  // Raises the peak to cover the block's elements, and rescales the state if that changes the
  // scale.
  template <class Block>
  DIMWISE_INLINE void rescale_for(const Block& block) {
    Real peaks[] = {peak, peak};
    block.again().for_each(
        [&](int chain, int i) { peaks[chain] = max(magnitude(block(i)), peaks[chain]); });
    raise_peak(max(peaks[0], peaks[1]));
  }
  template <class Block>
  DIMWISE_INLINE void add_block(const Block& block) {
    rescale_for(block);
    const Real factor = scale();
    inner.add_block(block.map([&](const auto& x) { return x * factor; }));
  }

  DIMWISE_INLINE void merge(Scaled other) {
    raise_peak(max(peak, other.peak));
    other.raise_peak(peak);
    inner.merge(other.inner);
  }

 private:
  DIMWISE_INLINE void raise_peak(const Real& to) {
    const Real before = scale();
    peak = to;
    if (any(scale() != before)) inner.rescale(scale() / before);
  }
};

// Has the interface of Scaled, for values narrower than float64, whose powers need no scaling.
template <class Inner, class Real>
struct Unscaled {
  Inner inner;

  DIMWISE_INLINE static Unscaled empty() { return {Inner::empty()}; }
  DIMWISE_INLINE Real scale() const { return Real(1); }
  template <class Block>
  DIMWISE_INLINE void rescale_for(const Block& /*block*/) {}
  template <class Block>
  DIMWISE_INLINE void add_block(const Block& block) {
    inner.add_block(block);
  }
  DIMWISE_INLINE void merge(const Unscaled& other) { inner.merge(other.inner); }
};

template <class T, class Inner, class Real, int Degree = 2>
using ScaledIfDouble =
    std::conditional_t<is_double_precision<T>, Scaled<Inner, Real, Degree>, Unscaled<Inner, Real>>;

// Products of float64 weights can leave the range, so the weights are multiplied by the power of
// two that brings the largest near 1. Narrower weights need no scale, so for them the struct is
// empty.
template <class T, class V>
struct WeightScale {};
template <class V>
struct WeightScale<double, V> {
  V peak;  // the largest weight so far

  DIMWISE_INLINE V scale() const {
    return invert_power_of_two(floor_to_power_of_two(clamp(peak, V(0x1p-1022), V(0x1p1022))));
  }
  // The scale in which sums of the weights are saved for backward. It is 1 for weights of any
  // ordinary size, so that a derivative needs to know it only if the weights are float64.
  DIMWISE_INLINE V saved_scale() const {
    return select((peak > V(0x1p200)) | ((peak < V(0x1p-200)) & (peak > V(0))), scale(), V(1));
  }
};

}  // namespace dimwise::DIMWISE_TARGET
