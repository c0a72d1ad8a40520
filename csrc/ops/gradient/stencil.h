// The stencils of `gradient`. They take three neighbouring values, and give the slope of the
// parabola through them, or of a line at a first-order edge. The slope is formed from differences
// of values, never from weighted values, so a constant gives exactly 0.
#pragma once

#include "core/stencil.h"
#include "ops/gradient/call.h"
#include "simd/complex.h"

namespace dimwise::DIMWISE_TARGET {

// Returns the sign bit of a 64-bit integer, or 0 for uint64.
constexpr uint64_t sign_bit_of(DType dtype) { return uint64_t{dtype != DType::UInt64} << 63; }

// Returns later - earlier in floating point. For 64-bit integers, each 32-bit half is placed in the
// mantissa of 2^52, so the halves are subtracted exactly and only their sum is rounded. Flipping
// the sign bit first adds 2^63 to both numbers, which makes them unsigned.
template <class T, class V>
DIMWISE_INLINE auto distance(const V& later, const V& earlier, [[maybe_unused]] uint64_t sign) {
  if constexpr (std::is_same_v<T, int64_t>) {
    const uint64_t mantissa_as_integer = to_bits(0x1p52);
    const auto high = [&](const V& x) { return from_bits((x ^ sign) >> 32 | mantissa_as_integer); };
    const auto low = [&](const V& x) { return from_bits((x & 0xffffffff) | mantissa_as_integer); };
    return (high(later) - high(earlier)) * 0x1p32 + (low(later) - low(earlier));
  } else {
    return later - earlier;
  }
}

// Says which three points each result reads. A first-order edge reads its outer point twice.
template <class T>
struct ThreePoints {
  using Element = T;
  using Lane = ComputeType<T>;
  using Result = std::conditional_t<std::is_integral_v<T>, double, T>;
  static constexpr int kTaps = 3;

  int64_t last;
  int edge_order;
  uint64_t sign = sign_bit_of(dtype_of<T>);
  bool is_periodic = false;

  template <class V>
  DIMWISE_INLINE auto rise(const V& later, const V& earlier) const {
    return distance<T>(later, earlier, sign);
  }

  DIMWISE_INLINE Tap tap(int64_t i, int k) const {
    if (const int64_t at = i + k - 1; is_periodic)
      return {kInput, at < 0 ? last : at > last ? 0 : at};
    const int64_t centre = edge_order == 2 ? clamp(i, int64_t{1}, last - 1) : i;
    return {kInput, clamp(centre + k - 1, int64_t{0}, last)};
  }
  DIMWISE_INLINE bool is_edge(int64_t i) const { return i == 0 || i == last; }
  DIMWISE_INLINE int64_t piece_end(int64_t i) const { return is_edge(i) ? i + 1 : last; }
};

template <class T>
struct UniformGradient : ThreePoints<T> {
  using Side = None;
  using Lane = std::conditional_t<sums_runs_in_float<T>, float, ComputeType<T>>;
  using Spacing = std::conditional_t<is_complex<T>, Complex128, double>;

  static constexpr bool kIsNarrow = is_one_of<T, Half, BFloat16, float>;

  Spacing spacing;
  // Types below float64 multiply by this, 1 / (2 spacing), since their results hide its rounding.
  double inverse_width;
  float narrow_inverse_width = float(inverse_width);  // See GradientCall::suits_float32().
  float narrow_inverse_step = 2 * narrow_inverse_width;

  DIMWISE_INLINE bool is_near_edge(int64_t i) const { return this->is_edge(i); }

  template <class V>
  DIMWISE_INLINE auto apply(int64_t i, const V (&x)[3]) const {
    if constexpr (sums_runs_in_float<T>) {
      if (!this->is_edge(i) || this->is_periodic) return interior(x);
      if (this->edge_order == 1) return 2 * interior(x);  // Its outer taps are one step apart.
      const double wide[] = {x[0], x[1], x[2]};
      return float(slope(i, wide));
    } else {
      return slope(i, x);
    }
  }

  template <class V>
  DIMWISE_INLINE auto interior(const V (&x)[3]) const {
    if constexpr (sums_runs_in_float<T>) {
      // A GPU computes in float32, with three roundings. If the difference overflows, half of it
      // does not, so that is used instead.
      const float across = x[2] - x[0], half = mul_add(x[2], 0.5f, x[0] * -0.5f);
      return is_finite(across) ? across * narrow_inverse_width : half * narrow_inverse_step;
    } else {
      return over_two_steps(this->rise(x[2], x[0]));
    }
  }

 private:
  template <class V>
  DIMWISE_INLINE V over_two_steps(const V& across) const {
    if constexpr (kIsNarrow) {
      return across * inverse_width;
    } else {
      return across / (spacing * 2.0);
    }
  }

  template <class V>
  DIMWISE_INLINE auto slope(int64_t i, const V (&x)[3]) const {
    auto across = this->rise(x[2], x[0]);
    if (this->is_edge(i) && !this->is_periodic) {
      if constexpr (kIsNarrow) {
        if (this->edge_order == 1) return across * (2 * inverse_width);
      }
      if (this->edge_order == 1) return across / spacing;
      const auto left = this->rise(x[1], x[0]), right = this->rise(x[2], x[1]);
      // At an end, the parabola's slope is (3 near - far) / (2 spacing), for the rises over the
      // near and the far interval.
      across = i == 0 ? left * 3.0 - right : right * 3.0 - left;
    }
    return over_two_steps(across);
  }
};

template <class T, class Coordinate>
struct UnevenGradient : ThreePoints<T> {
  using Side = Coordinate;
  using Factor = std::conditional_t<is_complex<Side>, Complex128, double>;
  static constexpr int kSides = 3, kFactors = 5;
  // Whether to multiply by a reciprocal instead of dividing. A float32 result hides the extra
  // rounding. A GPU would gain nothing, since it calls prepare() for each element.
  static constexpr bool kInverts = std::is_same_v<T, float> && !kOnGpu;

  uint64_t side_sign;

  template <class C>
  DIMWISE_INLINE auto gap(const C& later, const C& earlier) const {
    return distance<Side>(later, earlier, side_sign);
  }

  DIMWISE_INLINE Tap side(int64_t i, int k) const {
    return {GradientCall::kCoordinates, this->tap(i, k).position};
  }

  // At an inner point, the parabola's slope is the mean of the two intervals' slopes, each weighted
  // by the other's width. For rises l and r over widths a and b, that is
  // (b l / a + a r / b) / (a + b). With ratio = b / a it becomes (l ratio^2 + r) / (ratio (a + b)),
  // which leaves one division for each element.
  template <class C, class F>
  DIMWISE_INLINE void prepare(int64_t /*i*/, const C (&at)[3], F (&factors)[kFactors]) const {
    auto& [width, left_step, right_step, left_weight, scale] = factors;
    width = gap(at[2], at[0]), left_step = gap(at[1], at[0]), right_step = gap(at[2], at[1]);
    const F ratio = right_step / left_step;
    left_weight = ratio * ratio;
    scale = kInverts ? constant<F>(1) / (ratio * width) : ratio * width;
  }

  template <class V, class F>
  DIMWISE_INLINE auto apply(int64_t i, const V (&x)[3], const F (&factors)[kFactors]) const {
    const auto& [width, left_step, right_step, left_weight, scale] = factors;
    if (this->is_edge(i) && this->edge_order == 1) return this->rise(x[2], x[0]) / width;

    const auto left = this->rise(x[1], x[0]), right = this->rise(x[2], x[1]);
    if (!this->is_edge(i)) {
      const auto mixed = left * left_weight + right;
      return kInverts ? mixed * scale : mixed / scale;
    }
    // A parabola's slope is linear in the coordinate, and equals each interval's slope at that
    // interval's midpoint. An edge extrapolates from the two midpoints.
    const auto left_slope = left / left_step, right_slope = right / right_step;
    const auto bend = right_slope - left_slope;
    return i == 0 ? left_slope - bend * (left_step / width)
                  : right_slope + bend * (right_step / width);
  }
};

}  // namespace dimwise::DIMWISE_TARGET
