// The transposes of the stencils in stencil.h. They take the gradient of `gradient`'s results, and
// give the gradient of its values.
//
// Each result mixes the slopes of two neighbouring intervals. So an interval collects a share of
// the incoming gradient from up to three results, and divides it by its width. It adds that to the
// value at its end, and subtracts it from the value at its start.
#pragma once

#include "ops/gradient/stencil.h"

namespace dimwise::DIMWISE_TARGET {

struct FivePoints {
  static constexpr int kTaps = 5;

  int64_t last;
  int edge_order;

  DIMWISE_INLINE Tap tap(int64_t i, int k) const {
    return {kInput, clamp(i + k - 2, int64_t{0}, last)};
  }
  DIMWISE_INLINE bool is_near_edge(int64_t i) const { return i < 3 || i > last - 3; }
  DIMWISE_INLINE int64_t piece_end(int64_t i) const { return is_near_edge(i) ? i + 1 : last - 2; }

  // `step` holds the widths of the four intervals between the five points.
  template <class V, class Step>
  DIMWISE_INLINE V transposed(int64_t i, const V (&g)[5], const Step (&step)[4]) const {
    return share<0>(i - 1, g, step) - share<1>(i, g, step);
  }

 private:
  // Returns the share of the interval from point k to point k + 1, whose incoming gradients are
  // g[At + 1] and g[At + 2]. An inner result weights each of its two slopes by the other interval's
  // width over the sum of both widths, which gives `left` and `right`. A second-order edge
  // extrapolates from its two nearest slopes, which gives the four special cases.
  template <int At, class V, class Step>
  DIMWISE_INLINE V share(int64_t k, const V (&g)[5], const Step (&step)[4]) const {
    if (k < 0 || k >= last) return constant<V>(0);
    const Step own = step[At + 1], two = constant<Step>(2);
    const Step left = step[At] / (step[At] + own), right = step[At + 2] / (own + step[At + 2]);
    V from_left = g[At + 1], from_right = g[At + 2];
    if (edge_order == 2) {
      if (k == 0) from_left = from_left * (two - right);
      if (k == 1) from_left = from_left - g[At];
      if (k == last - 1) from_right = from_right * (two - left);
      if (k == last - 2) from_right = from_right - g[At + 3];
    }
    if (k > 0) from_left = from_left * left;
    if (k < last - 1) from_right = from_right * right;
    return (from_left + from_right) / own;
  }
};

template <class T>
struct UniformAdjoint : FivePoints {
  using Element = T;
  using Lane = ComputeType<T>;
  using Result = T;
  using Side = None;

  Lane spacing;
  // Types below float64 multiply by this instead of dividing, since their results hide its
  // rounding.
  Lane inverse_width = constant<Lane>(0.5) / spacing;

  template <class V>
  DIMWISE_INLINE V apply(int64_t i, const V (&g)[5]) const {
    if (is_near_edge(i)) {
      const double unit[] = {1, 1, 1, 1};
      return transposed(i, g, unit) / spacing;
    }
    return interior(g);
  }
  template <class V>
  DIMWISE_INLINE V interior(const V (&g)[5]) const {
    if constexpr (is_double_precision<T>) {
      return (g[1] - g[3]) / (spacing * 2.0);
    } else {
      return (g[1] - g[3]) * inverse_width;
    }
  }
};

template <class T, class Coordinate>
struct UnevenAdjoint : FivePoints {
  using Element = T;
  using Lane = ComputeType<T>;
  using Result = T;
  using Side = Coordinate;
  using Factor = Lane;
  static constexpr int kSides = 5, kFactors = 4;

  uint64_t side_sign;

  DIMWISE_INLINE Tap side(int64_t i, int k) const {
    return {GradientCall::kCoordinates, tap(i, k).position};
  }

  // Near an edge, the factors are the widths of the four intervals. Elsewhere the first three are
  // the weights of g[1], g[2] and -g[3], from expanding transposed().
  template <class C, class V>
  DIMWISE_INLINE void prepare(int64_t i, const C (&at)[5], V (&factors)[4]) const {
    DIMWISE_UNROLL
    for (int k = 0; k < 4; ++k) factors[k] = distance<Side>(at[k + 1], at[k], side_sign);
    if (is_near_edge(i)) return;
    const V first = factors[0], left = factors[1], right = factors[2], fourth = factors[3];
    factors[0] = first / (first + left) / left;
    factors[1] = (right - left) / left / right;
    factors[2] = fourth / (right + fourth) / right;
  }

  template <class V>
  DIMWISE_INLINE V apply(int64_t i, const V (&g)[5], const V (&factors)[4]) const {
    if (is_near_edge(i)) return transposed(i, g, factors);
    return g[1] * factors[0] + g[2] * factors[1] - g[3] * factors[2];
  }
};

}  // namespace dimwise::DIMWISE_TARGET
