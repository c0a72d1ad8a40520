// The summary behind var, std, skew and kurtosis of values, and cov and corr of pairs.
//
// It holds power sums about a pivot, which is one of its own values or their mean, so no other
// value can cost it a digit. add() and merge() move the pivot to the joint mean before they add,
// which cancels nothing however unequal the weights. add_briefly() and join() spare that division.
#pragma once

#include "ops/moving/powers.h"
#include "ops/moving/wrapped_slope.h"
#include "stats/shape.h"

namespace dimwise::DIMWISE_TARGET {

template <class V, class Care, int Order, int N, bool IsWeighted>
struct MomentState {
  using Sum = typename Care::template Sum<V>;
  using Side = PivotedSums<V, Sum, Order>;

  V weight;
  Side side[N];
  [[no_unique_address]] OnlyIf<N == 2, Sum, 0> cross;
  // The sum of the products of two different samples' weights, both ways round.
  [[no_unique_address]] OnlyIf<IsWeighted, V, 1> pairs;
  // The power of two that each side's values are multiplied by, to keep their powers in range.
  [[no_unique_address]] OnlyIf<Care::kScales, V[N], 2> scale;

  DIMWISE_INLINE static MomentState empty() {
    MomentState state;
    state.weight = V(0);
    for_sides([&](int k) { state.side[k] = Side::none(); });
    if constexpr (Care::kScales) {
      DIMWISE_UNROLL
      for (int k = 0; k < N; ++k) state.scale[k] = V(1);
    }
    if constexpr (N == 2) state.cross = Sum::of(V(0));
    if constexpr (IsWeighted) state.pairs = V(0);
    return state;
  }

  DIMWISE_INLINE void add_briefly(const Sample<V, N>& sample) {
    V distance[N];
    for_sides([&](int k) {
      const V x = scaled(k, sample.x[k]);
      side[k].pivot = select(is_zero(weight), x, side[k].pivot);
      distance[k] = keep_if(sample.is_present, x - side[k].pivot);
      side[k].add(distance[k], distance[k]);
    });
    if constexpr (N == 2) add_product(cross, distance[0], distance[1]);
    weight = weight + sample.weight;
  }

  DIMWISE_INLINE void add(const Sample<V, N>& sample) {
    const V& more = sample.weight;
    const V share = reciprocal(weight + more);
    if constexpr (Order == 2 && N == 1 && !Care::kScales && !IsWeighted) {
      // Among equal weights it is safe to add first and move after, which is cheaper: the move
      // cancels at most half of the new square, or all of a first one, which for a narrow value is
      // exact. Welford's update would forget what the rounding of the mean loses, so on a long
      // constant run its mean would stop short of the value, and its variance stop falling.
      const V distance = sample.x[0] - side[0].pivot;
      side[0].add(more * distance, distance);
      side[0].move_to(weight + more, mul_add(side[0][1], share, side[0].pivot));
    } else {
      V target[N], distance[N];
      for_sides([&](int k) {
        const V x = scaled(k, sample.x[k]), guess = select(more > weight, x, side[k].pivot);
        target[k] = mul_add(mul_add(more, x - guess, distances_from(k, guess)), share, guess);
        distance[k] = x - target[k];
      });
      move_to(target);
      for_sides([&](int k) { side[k].add(more * distance[k], distance[k]); });
      if constexpr (N == 2) add_product(cross, more * distance[0], distance[1]);
    }
    if constexpr (IsWeighted) pairs = mul_add(weight, more + more, pairs);
    weight = weight + more;
  }
  DIMWISE_INLINE void add_weighted(const Sample<V, N>& sample) { add(sample); }

  DIMWISE_INLINE void join(MomentState later) {
    share_scales(later);
    V target[N];
    for_sides([&](int k) {
      target[k] = side[k].pivot = select(is_zero(weight), later.side[k].pivot, side[k].pivot);
    });
    take(later, target);
  }

  DIMWISE_INLINE void merge(MomentState later) {
    share_scales(later);
    const V share = reciprocal(weight + later.weight);
    V target[N];
    for_sides([&](int k) {
      const V guess = select(later.weight > weight, later.side[k].pivot, side[k].pivot);
      target[k] = mul_add(distances_from(k, guess) + later.distances_from(k, guess), share, guess);
    });
    move_to(target);
    take(later, target);
  }

  DIMWISE_INLINE void fade(const V& factor) {
    weight = weight * factor;
    pairs = pairs * factor * factor;
    for_sides([&](int k) { side[k].fade(factor); });
    if constexpr (N == 2) cross.scale(factor);
  }
  DIMWISE_INLINE void clear(const MaskOf<V>& where) {
    for_sides([&](int k) { side[k].clear(where); });
    if constexpr (N == 2) cross.clear(where);
  }
  DIMWISE_INLINE void fade_far(const V& factor) {
    fade(factor);
    for_sides([&](int k) { side[k].pivot = keep_if(factor > V(0), side[k].pivot); });
  }

  DIMWISE_INLINE V value(const Moving& moving) const {
    if constexpr (N == 2) {
      if (moving.statistic == Statistic::Corr) return correlation();
      return unscaled(0, unscaled(1, co_spread() / divisor(moving)));
    } else if constexpr (Order == 2) {
      const V variance = spread(0) / divisor(moving);
      if (moving.statistic == Statistic::Std) return unscaled(0, sqrt(variance));
      return unscaled(0, unscaled(0, variance));
    } else {
      const Side sums = central();
      if (moving.statistic == Statistic::Skew)
        return skewness(weight, sums[2], sums[3], moving.bias);
      return kurtosis(weight, sums[2], sums[4], moving.bias);
    }
  }

  // The centre is the rounded mean. What the rounding lost goes to the terms of lower powers.
  //
  // Slopes are found in scaled units. A term of power p, in a gradient that is homogeneous of
  // degree d in the values, then has p - d factors of the scale, which go in its exponent.
  DIMWISE_INLINE auto slope(const Moving& moving) const {
    const V share = reciprocal(weight);
    V centre[N], lost[N];
    for_sides([&](int k) {
      const V offset = side[k][1] * share;
      centre[k] = unscaled(k, side[k].pivot + offset);
      lost[k] = (rescaled(k, centre[k]) - side[k].pivot) - offset;
    });
    const int power = moving.term.power, read = N == 2 && moving.term.reads_other;
    const auto term = [&](const V& slope, [[maybe_unused]] const V& exponent) {
      const Slope<V> plain{slope, read ? centre[N - 1] : centre[0]};
      // No slope of a linear term of narrow values, with equal weights, is out of the plain range.
      if constexpr (Order == 2 && !Care::kScales && !IsWeighted) {
        return plain;
      } else {
        return PowerSlope<V>{plain, exponent, power == 0};
      }
    };
    if constexpr (N == 2) {
      V own(0), other = number(weight / divisor(moving)), exponent = -log2_scale(1);
      if (moving.statistic == Statistic::Corr) {
        const MaskOf<V> varies = (spread(0) != V(0)) & (spread(1) != V(0));
        own = keep_if(varies, -correlation() * weight / spread(0));
        other = keep_if(varies, weight / both_deviations());
        exponent = log2_scale(0);
      }
      if (power == 0) {
        const V constant = own * lost[0] + other * lost[1];
        return term(moving.statistic == Statistic::Corr ? constant : number(constant), exponent);
      }
      return read ? term(other, exponent + log2_scale(1)) : term(own, exponent + log2_scale(0));
    } else if constexpr (Order == 2) {
      const bool is_root = moving.statistic == Statistic::Std;
      V slope = (weight + weight) / divisor(moving);
      if (is_root) {
        // Tiny weights would make the product under one root underflow.
        const V both = IsWeighted ? sqrt(spread(0)) * sqrt(divisor(moving))
                                  : sqrt(spread(0) * divisor(moving));
        slope = zero_if(is_zero(both), weight / both);
      }
      slope = keep_if(divisor(moving) > V(0), slope);
      return term(power == 0 ? slope * lost[0] : slope, log2_scale(0, power - !is_root));
    } else {
      return term(shape_slope(moving, lost[0]), log2_scale(0, power + 1));
    }
  }

  DIMWISE_INLINE V distances_from(int k, const V& point) const {
    return mul_add(weight, side[k].pivot - point, side[k][1]);
  }

 private:
  template <class F>
  DIMWISE_INLINE static void for_sides(const F& f) {
    DIMWISE_UNROLL
    for (int k = 0; k < N; ++k) f(k);
  }
  // Finite for a weight of 0.
  DIMWISE_INLINE static V reciprocal(const V& total) { return V(1) / max(total, V(0x1p-1022)); }
  DIMWISE_INLINE static V nan_if_infinite(const V& x) { return mul_add(x, V(0), x); }
  DIMWISE_INLINE static V number(const V& x) { return keep_if(is_number(x), x); }

  DIMWISE_INLINE void move_to(const V (&target)[N]) {
    if constexpr (N == 2) {
      // The squares move by the same formula as the cross products, so that all three have the
      // same bits when the two sides are equal, and their correlation is exactly 1.
      const V h[] = {side[0].pivot - target[0], side[1].pivot - target[1]};
      const V moved[] = {mul_add(weight, h[0], side[0][1]), mul_add(weight, h[1], side[1][1])};
      const auto growth = [&](int a, int b) { return mul_add(h[b], moved[a], h[a] * side[b][1]); };
      cross.add(growth(0, 1));
      for_sides([&](int k) {
        side[k].sums[1].add(growth(k, k));
        side[k].sums[0].add(weight * h[k]);
        side[k].pivot = target[k];
      });
    } else {
      side[0].move_to(weight, target[0]);
    }
  }
  DIMWISE_INLINE void take(MomentState& later, const V (&pivots)[N]) {
    later.move_to(pivots);
    for_sides([&](int k) { side[k].add(later.side[k]); });
    if constexpr (N == 2) cross.add(later.cross);
    if constexpr (IsWeighted) pairs = mul_add(weight + weight, later.weight, pairs + later.pairs);
    weight = weight + later.weight;
  }

  // These three are the weight times what they would be about the mean, which spares a division.
  DIMWISE_INLINE V spread(int k) const {
    const V sum = mul_add(weight, side[k][2], -(side[k][1] * side[k][1]));
    return IsWeighted ? max(V(0), sum) : sum;
  }
  DIMWISE_INLINE V co_spread() const {
    return nan_if_infinite(mul_add(weight, cross.value(), -(side[0][1] * side[1][1])));
  }
  DIMWISE_INLINE V divisor(const Moving& moving) const {
    if constexpr (IsWeighted) {
      const V freedom =
          mul_add(weight * weight, V(1 - moving.correction), pairs * V(moving.correction));
      return select(freedom > V(0), freedom, V(kNan));
    } else {
      return weight * (weight - V(moving.correction));  // min_periods sees to its sign
    }
  }

  DIMWISE_INLINE V both_deviations() const {
    const V a = spread(0), b = spread(1);
    if constexpr (!Care::kScales && !IsWeighted) return sqrt(a * b);
    // Here that product could leave the range. But the square of a rounded root can miss, which
    // would keep the correlation of equal sides from being exactly 1.
    const V roots = sqrt(a) * sqrt(b);
    return with_derivative_of(roots, select(a == b, a, roots));
  }
  DIMWISE_INLINE V correlation() const {
    const V ratio = co_spread() / both_deviations();
    return with_derivative_of(ratio, clamp(ratio, V(-1), V(1)));
  }
  DIMWISE_INLINE Side central() const {
    Side sums = side[0];
    sums.lengthen(weight, -side[0][1] / weight);
    return sums;
  }

  // A coefficient of the derivative, which is a cubic in the distance from the mean less `lost`.
  DIMWISE_INLINE V shape_slope(const Moving& moving, const V& lost) const {
    const Side sums = central();
    const V squares = sums[2];
    V a[4];
    if (moving.statistic == Statistic::Skew) {
      const V gain = number(skewness(weight, squares, V(3), moving.bias));
      a[0] = -gain * squares / weight, a[1] = -gain * sums[3] / squares, a[2] = gain, a[3] = V(0);
    } else {
      V gain = V(4) * weight / (squares * squares);
      if (!moving.bias) gain = keep_if(weight > V(3), gain * kurtosis_gain(weight));
      a[0] = -gain * sums[3] / weight, a[1] = -gain * sums[4] / squares, a[2] = V(0), a[3] = gain;
    }
    const int power = moving.term.power;
    const V slope = power == 3   ? a[3]
                    : power == 2 ? a[2] + V(3) * lost * a[3]
                    : power == 1 ? a[1] + lost * (V(2) * a[2] + V(3) * lost * a[3])
                                 : a[0] + lost * (a[1] + lost * (a[2] + lost * a[3]));
    return keep_if(MaskOf<V>((weight > V(1)) & (squares != V(0))), slope);
  }

  // Scaling by a power of two changes no digit, so it matters only where range is at stake.

  DIMWISE_INLINE V rescaled([[maybe_unused]] int k, const V& x) const {
    if constexpr (Care::kScales) return times_constant(x, scale[k]);
    return x;
  }
  DIMWISE_INLINE V unscaled([[maybe_unused]] int k, const V& x) const {
    if constexpr (Care::kScales) return times_constant(x, invert_power_of_two(scale[k]));
    return x;
  }
  DIMWISE_INLINE V log2_scale([[maybe_unused]] int k, [[maybe_unused]] int times = 1) const {
    if constexpr (Care::kScales) return exponent_of(scale[k]) * V(times);
    return V(0);
  }

  // First chooses a scale that suits x too.
  DIMWISE_INLINE V scaled(int k, const V& x) {
    if constexpr (Care::kScales) {
      const V own = rescaled(k, x), squares = side[k].sums[1].high, size = max(own * own, squares);
      const MaskOf<V> strays = (size > V(kLargestSquare<V>)) |
                               ((size < V(1 / kLargestSquare<V>)) & (abs(x) + squares > V(0)));
      if (any(strays)) [[unlikely]] {
        const V held = unscaled(k, max(sqrt(squares), abs(side[k].pivot)));
        const V peak = max(held, abs(x));
        use_scale(k, select(MaskOf<V>(strays & is_number(peak)), scale_for(peak), scale[k]));
      }
    }
    return rescaled(k, x);
  }

  DIMWISE_INLINE void use_scale(int k, const V& wanted) {
    // Only zeros are ever scaled up by more. A larger step down is taken in two, the second of
    // which matters only to first powers: their values are then negligible, but their derivatives
    // are not.
    const V ratio = clamp(unscaled(k, wanted), V(0x1p-1000), V(0x1p1022));
    const V rest = min(unscaled(k, times_constant(wanted, invert_power_of_two(ratio))), V(1));
    side[k].pivot = times_constant(times_constant(side[k].pivot, ratio), rest);
    rescale(side[k].sums[0], rest);
    DIMWISE_UNROLL
    for (int lowest = 0; lowest < Order; ++lowest) {
      DIMWISE_UNROLL
      for (int power = lowest; power < Order; ++power) rescale(side[k].sums[power], ratio);
    }
    if constexpr (N == 2) rescale(cross, ratio), rescale(cross, rest);
    scale[k] = wanted;
  }

  DIMWISE_INLINE void share_scales([[maybe_unused]] MomentState& other) {
    if constexpr (Care::kScales) {
      for_sides([&](int k) {
        if (!any(scale[k] != other.scale[k])) [[likely]]
          return;
        const auto needed = [&](const MomentState& state) {
          const V size = abs(state.side[k].pivot) + state.side[k].sums[1].high;
          return select(is_zero(size), V(0x1p1022), state.scale[k]);
        };
        const V shared =
            select(scale[k] == other.scale[k], scale[k], min(needed(*this), needed(other)));
        use_scale(k, shared), other.use_scale(k, shared);
      });
    }
  }
};

template <class Care, int Order, int N = 1, bool IsWeighted = false>
struct MomentsOf {
  static constexpr int kInputs = N;
  static constexpr bool kOrdered = false;
  template <class V>
  using State = MomentState<V, Care, Order, N, IsWeighted>;
};

}  // namespace dimwise::DIMWISE_TARGET
