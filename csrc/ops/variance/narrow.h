// Sums a block's distances from a centre, and their squares, nearly all in float32. A GPU uses this
// for the variance of float32 and 16-bit values.
//
// For float32 the centre is the block's own mean, so the squares do not cancel. Each square is
// within three roundings of exact and each sum of eight within four more, which is inside 8 ulp. If
// the values are so close together that the mean's own rounding matters, the distances are a few of
// its ulps, and all their sums are exact.
#pragma once

#include <functional>

#include "core/block.h"
#include "simd/rough.h"
#include "simd/sums.h"

namespace dimwise::DIMWISE_TARGET {

struct CentredSums {
  double centre, distances, squares;
  bool are_accurate;  // False if float32's range was too small, or an element is not finite.
};

template <class T, class Block>
DIMWISE_INLINE CentredSums centred_sums(const Block& block) {
  const auto element = [&](int i) { return block.narrow(i, i); };
  // Using an element as the centre costs at most log2(length) bits, which a 16-bit result can
  // spare.
  float centre = element(0);
  if constexpr (std::is_same_v<T, float>) {
    centre = block.fold(0, block.length, -0.f, element, std::plus{}) *
             approx_reciprocal(float(block.length));
  }

  NarrowSum distances, squares;
  block.for_eights(
      [&](int chain, int i) {
        const float distance = element(i) - centre;
        distances.chains[chain] += distance;
        squares.chains[chain] = mul_add(distance, distance, squares.chains[chain]);
      },
      [&] { distances.flush(), squares.flush(); });

  // No square that matters has underflowed if the sum of squares, or the square of the centre's
  // ulp, is far above the subnormal range. A block of zeros is exact too.
  const auto size = float(squares.total);
  const auto magnitude = [&](int i) { return abs(element(i)); };
  const bool are_accurate =
      is_finite(size) && ((size > 0x1p-80f) | (abs(centre) > 0x1p-30f) ||
                          block.fold(0, block.length, 0.f, magnitude, std::plus{}) == 0);
  return {centre, distances.total, squares.total, are_accurate};
}

}  // namespace dimwise::DIMWISE_TARGET
