// The stencil for the gradient of a whole integral's values. It multiplies the integral's gradient
// by half the distance between each point's two neighbours. At an end of the line, the point itself
// stands in for the missing neighbour.
#pragma once

#include "ops/gradient/stencil.h"

namespace dimwise::DIMWISE_TARGET {

template <class T, class Coordinate = None>
struct TimesWidths {
  using Element = T;
  using Lane = ComputeType<T>;
  using Result = T;
  using Side = Coordinate;
  using Factor = Lane;
  static constexpr int kTaps = 1, kSides = 2, kFactors = 1;

  int64_t last;
  double half_width;  // if there are no coordinates
  uint64_t side_sign = 0;

  DIMWISE_INLINE Tap tap(int64_t i, int /*k*/) const { return {kInput, i}; }
  DIMWISE_INLINE Tap side(int64_t i, int k) const {
    return {kSideInput, clamp(i + 2 * k - 1, int64_t{0}, last)};
  }
  DIMWISE_INLINE bool is_end(int64_t i) const { return i == 0 || i == last; }
  DIMWISE_INLINE int64_t piece_end(int64_t i) const { return is_end(i) ? i + 1 : last; }

  template <class C, class V>
  DIMWISE_INLINE void prepare(int64_t /*i*/, const C (&at)[2], V (&factor)[1]) const {
    factor[0] = conjugate(distance<Side>(at[1], at[0], side_sign) * 0.5);
  }
  template <class V>
  DIMWISE_INLINE V apply(int64_t /*i*/, const V (&grad)[1], const V (&factor)[1]) const {
    return times_or_zero(grad[0], factor[0]);
  }
  template <class V>
  DIMWISE_INLINE V apply(int64_t i, const V (&grad)[1]) const {
    return times_or_zero(grad[0], constant<V>(is_end(i) ? half_width : 2 * half_width));
  }
};

}  // namespace dimwise::DIMWISE_TARGET
