// The map from an element to its z-score, which every extent makes from its own mean and variance.
#pragma once

#include "simd/lanes.h"

namespace dimwise::DIMWISE_TARGET {

// The mean is centre + residual, so that its rounding costs no digits. Those two, and the deviation
// whose reciprocal is `gain`, have been multiplied by `scale` to keep them in range.
template <class V>
struct Standardiser {
  V centre, residual, gain, scale;

  DIMWISE_INLINE V operator()(const V& x) const { return ((x * scale - centre) - residual) * gain; }
};

// The gain of a slice or group that has too few values.
inline constexpr double kGainOfTooFew = -1;

// Returns 1 / sqrt(variance + eps scale^2), or NaN if that sum is 0. The variance must have been
// scaled to less than 2^600.
template <class V>
DIMWISE_INLINE V standardising_gain(const V& variance, double eps, const V& scale) {
  if (eps == 0) return V(1) / sqrt(select(variance > V(0), variance, V(kNan)));
  // Where the square of the floor would leave the range, either it or the variance is negligible.
  const V root(sqrt(eps)), floor = root * scale;
  const auto is_alone = (floor > V(0x1p400)) | is_zero(variance);
  return select(is_alone, V(1) / root / scale + variance * V(0),
                V(1) / sqrt(mul_add(floor, floor, variance)));
}

}  // namespace dimwise::DIMWISE_TARGET
