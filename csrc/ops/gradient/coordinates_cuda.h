// The gradient of `gradient`'s coordinates on a GPU, summed over the lines that share them.
//
// With the notation of grid.h, result j is (1 - mix) s[l] + mix s[u], where s = rise / h. Its
// derivatives by the widths of its two intervals are linear in their rises:
//
//   by h[l]   -(1 - mix) s[l] / h[l] + (s[u] - s[l]) d mix / d h[l]
//   by h[u]   -mix s[u] / h[u]       + (s[u] - s[l]) d mix / d h[u]
//
// Coordinate i widens interval i - 1 and narrows interval i, so it moves the results from i - 2 to
// i + 2. Each of those adds its incoming gradient times a multiple of each of its two rises. The
// multiples depend on the coordinates alone, and are prepared once for all lines.
#pragma once

#include "cuda/reduce/strided.h"
#include "ops/gradient/differences_cuda.h"

namespace dimwise::DIMWISE_TARGET {

template <class T>
struct CoordinateTerms : SumOfTerms<T> {
  using Lane = ComputeType<T>;
  static constexpr Slot kGrad = CoordinatesGradientCall::kGrad,
                        kCoordinates = CoordinatesGradientCall::kCoordinates;
  static constexpr int kResults = 1, kReach = 2;

  struct Multiples {
    Lane of_lower, of_upper;
  };
  struct Prepared {
    Multiples of[2 * kReach + 1];
  };

  Operand values, grad, coordinates;
  Axis dim;
  int edge_order;

  __device__ __forceinline__ Prepared prepare(const Offsets& at) const {
    Prepared prepared;
    DIMWISE_UNROLL
    for (int k = -kReach; k <= kReach; ++k)
      prepared.of[k + kReach] = multiples(at[kCoordinates], at[kPositions], at[kPositions] + k);
    return prepared;
  }

  __device__ __forceinline__ void add(SumOf<T, Lane>& sum, const Prepared& prepared,
                                      const Offsets& at) const {
    const int64_t i = at[kPositions];
    DIMWISE_UNROLL
    for (int k = -kReach; k <= kReach; ++k) {
      const auto& [of_lower, of_upper] = prepared.of[k + kReach];
      if (is_zero(of_lower) && is_zero(of_upper)) continue;
      const Lane change =
          times_or_zero(across(values, kInput, at[kInput], lower(i + k) - i), of_lower) +
          times_or_zero(across(values, kInput, at[kInput], upper(i + k) - i), of_upper);
      const Lane incoming = convert<Lane>(read_element<T>(grad, at[kGrad] + k * dim.stride[kGrad]));
      sum.add(times_or_zero(conjugate(change), incoming));
    }
  }

 private:
  // The two intervals of result j, each numbered by the point at its start.
  DIMWISE_INLINE int64_t lower(int64_t j) const {
    return max(min(j - 1, dim.size - 3), int64_t{0});
  }
  DIMWISE_INLINE int64_t upper(int64_t j) const { return min(lower(j) + 1, dim.size - 2); }

  // Returns the difference of `points` over the interval that starts `steps` after offset `at`.
  __device__ __forceinline__ Lane across(const Operand& points, Slot slot, int64_t at,
                                         int64_t steps) const {
    const int64_t start = at + steps * dim.stride[slot];
    return difference<Lane>(points, start + dim.stride[slot], start);
  }

  // Returns the multiples of result j's two rises that make up its derivative with respect to
  // coordinate i, which is at offset `at`.
  __device__ __attribute__((noinline)) Multiples multiples(int64_t at, int64_t i, int64_t j) const {
    const auto widening = [&](int64_t interval) { return (interval == i - 1) - (interval == i); };
    const double by_lower = widening(lower(j)), by_upper = widening(upper(j));
    if (j < 0 || j >= dim.size || (by_lower == 0 && by_upper == 0)) return {};
    const Lane h_lower = across(coordinates, kCoordinates, at, lower(j) - i),
               h_upper = across(coordinates, kCoordinates, at, upper(j) - i);
    const bool is_last = j == dim.size - 1;
    const double sign = j == 0 || is_last ? 1 - edge_order : 1;
    const Lane span = h_lower + h_upper, one = constant<Lane>(1);
    const Lane mix = one * (is_last ? edge_order : 0) + h_lower * sign / span;
    const Lane mix_change = (h_upper * by_lower - h_lower * by_upper) * sign / span / span;
    return {((mix - one) * by_lower / h_lower - mix_change) / h_lower,
            (mix_change - mix * by_upper / h_upper) / h_upper};
  }
};

}  // namespace dimwise::DIMWISE_TARGET
