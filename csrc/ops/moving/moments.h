// The summary behind var, std, skew and kurtosis of values, and cov and corr of pairs.
//
// It holds power sums about a pivot, which is one of its own values or their mean, so no other
// value can cost it a digit. add() and merge() move the pivot to the joint mean before they add,
// which cancels nothing however unequal the weights. add_briefly() and join() spare that division.
#pragma once

#include "ops/higher_moments/shape.h"
#include "ops/moving/powers.h"

namespace dimwise::DIMWISE_TARGET {

// A member that only some states have. Two of one type could not both take no room.
template <int Id>
struct Lacking {};
template <bool Has, class T, int Id>
using OnlyIf = std::conditional_t<Has, T, Lacking<Id>>;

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
    if constexpr (Order == 2 && N == 1 && !Care::kScales) {
      // Welford's update. Narrow values have no use for what the rounding of the mean loses.
      const V gap = sample.x[0] - side[0].pivot, own = more * share;
      side[0].pivot = IsWeighted ? select(more > weight, sample.x[0] - gap * (weight * share),
                                          mul_add(gap, own, side[0].pivot))
                                 : mul_add(gap, own, side[0].pivot);
      add_product(side[0].sums[1], weight * own * gap, nan_if_infinite(gap));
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
  DIMWISE_INLINE Slope<V> slope(const Moving& moving) const {
    const V share = reciprocal(weight);
    V centre[N], lost[N];
    for_sides([&](int k) {
      const V offset = side[k][1] * share;
      centre[k] = side[k].pivot + offset;
      lost[k] = (centre[k] - side[k].pivot) - offset;
    });
    const int power = moving.term.power;
    if constexpr (N == 2) {
      V own(0), other = weight / divisor(moving);
      if (moving.statistic == Statistic::Corr) {
        const MaskOf<V> varies = (spread(0) != V(0)) & (spread(1) != V(0));
        own = keep_if(varies, -correlation() * weight / spread(0));
        other = keep_if(varies, weight / both_deviations());
      }
      const auto by_first = [&](const V& slope) {
        return moving.statistic == Statistic::Corr ? rescaled(0, slope)
                                                   : unscaled(1, number(slope));
      };
      if (power == 0) return {by_first(own * lost[0] + other * lost[1]), V(0)};
      if (moving.term.reads_other) return {rescaled(1, by_first(other)), unscaled(1, centre[1])};
      return {rescaled(0, by_first(own)), unscaled(0, centre[0])};
    } else if constexpr (Order == 2) {
      V slope = (weight + weight) / divisor(moving);
      if (moving.statistic == Statistic::Std) {
        const V both = spread(0) * divisor(moving);
        slope = rescaled(0, zero_if(is_zero(both), weight / sqrt(both)));
      }
      slope = keep_if(divisor(moving) > V(0), slope);
      return {power == 0 ? slope * unscaled(0, lost[0]) : slope, unscaled(0, centre[0])};
    } else {
      V slope = shape_slope(moving, lost[0]);
      for (int k = 0; k <= power; ++k) slope = rescaled(0, slope);
      return {slope, unscaled(0, centre[0])};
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
      const V h = side[0].pivot - target[0];
      cross.add(mul_add(side[1].pivot - target[1], mul_add(weight, h, side[0][1]), h * side[1][1]));
    }
    for_sides([&](int k) { side[k].move_to(weight, target[k]); });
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
    return Care::kScales || IsWeighted ? sqrt(spread(0)) * sqrt(spread(1))
                                       : sqrt(spread(0) * spread(1));
  }
  DIMWISE_INLINE V correlation() const {
    return clamp(co_spread() / both_deviations(), V(-1), V(1));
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
    if constexpr (Care::kScales) return x * scale[k];
    return x;
  }
  DIMWISE_INLINE V unscaled([[maybe_unused]] int k, const V& x) const {
    if constexpr (Care::kScales) return x * invert_power_of_two(scale[k]);
    return x;
  }

  // First chooses a scale that suits x too.
  DIMWISE_INLINE V scaled(int k, const V& x) {
    if constexpr (Care::kScales) {
      const V own = x * scale[k], squares = side[k].sums[1].high, size = max(own * own, squares);
      const MaskOf<V> strays =
          (size > V(0x1p300)) | ((size < V(0x1p-300)) & (abs(x) + squares > V(0)));
      if (any(strays)) [[unlikely]] {
        const V held = unscaled(k, max(sqrt(squares), abs(side[k].pivot)));
        const V peak = clamp(max(held, abs(x)), V(0x1p-1022), V(0x1p1022));
        const V wanted = invert_power_of_two(floor_to_power_of_two(peak));
        use_scale(k, select(MaskOf<V>(strays & is_number(peak)), wanted, scale[k]));
      }
    }
    return rescaled(k, x);
  }

  DIMWISE_INLINE void use_scale(int k, const V& wanted) {
    // Only zeros are ever scaled up by more.
    const V ratio = min(wanted * invert_power_of_two(scale[k]), V(0x1p1022));
    side[k].pivot = side[k].pivot * ratio;
    DIMWISE_UNROLL
    for (int lowest = 0; lowest < Order; ++lowest) {
      DIMWISE_UNROLL
      for (int power = lowest; power < Order; ++power) side[k].sums[power].scale(ratio);
    }
    if constexpr (N == 2) cross.scale(ratio);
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
