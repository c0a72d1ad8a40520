// The summary behind var, std, skew and kurtosis of values, and cov, corr and slope of pairs. It
// takes samples and gives those statistics and the terms of their gradients.
//
// It holds sums of the powers of the distances from a pivot, which is one of its own values or
// their mean, so values outside the state cannot cost it any digits. add() and merge() move the
// pivot to the joint mean before they add, which avoids cancellation however unequal the weights
// are. add_briefly() and join() keep the first value as the pivot, and so need no division.
//
// Below, n is the total weight, S_k the sum of the k-th powers about the pivot, and M_k that about
// the mean.
#pragma once

#include "stats/powers.h"
#include "stats/shape.h"
#include "stats/standardiser.h"
#include "stats/wrapped_slope.h"

namespace dimwise::DIMWISE_TARGET {

// `Order` is the highest power, and N the number of inputs, each of which has a `side`.
template <class V, class Policy, int Order, int N, bool IsWeighted>
struct MomentState {
  using Sum = typename Policy::template Sum<V>;
  using Side = PivotedSums<V, Sum, Order>;

  V weight;
  [[no_unique_address]] OnlyIf<N == 2, Sum, 0> cross;
  // The sum of w_i w_j over i != j. That is n^2 - sum w_i^2, but it is found without cancellation.
  [[no_unique_address]] OnlyIf<IsWeighted, V, 1> pairs;
  // The power of two that each side's values are multiplied by, to keep their powers in range.
  [[no_unique_address]] OnlyIf<Policy::kScales, V[N], 2> scale;
  Side side[N];

  DIMWISE_INLINE static MomentState empty() {
    MomentState state;
    state.weight = V(0);
    for_sides([&](int k) { state.side[k] = Side::none(); });
    if constexpr (Policy::kScales) {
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
    if constexpr (Order == 2 && N == 1 && !Policy::kScales && !IsWeighted) {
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

  DIMWISE_INLINE void decay_by(const V& factor) {
    weight = weight * factor;
    pairs = pairs * factor * factor;
    for_sides([&](int k) { side[k].decay_by(factor); });
    if constexpr (N == 2) cross.scale(factor);
  }
  DIMWISE_INLINE void clear(const MaskOf<V>& where) {
    for_sides([&](int k) { side[k].clear(where); });
    if constexpr (N == 2) cross.clear(where);
  }
  DIMWISE_INLINE void decay_far(const V& factor) {
    decay_by(factor);
    for_sides([&](int k) { side[k].pivot = keep_if(factor > V(0), side[k].pivot); });
  }

  DIMWISE_INLINE V value(const StatisticSpec& spec) const {
    if constexpr (N == 2) {
      if (spec.statistic == Statistic::Corr) return correlation();
      if (spec.statistic == Statistic::Slope) return regression(1);
      if (spec.statistic == Statistic::SlopeOfOther) return regression(0);
      return unscaled(0, unscaled(1, co_spread() / divisor(spec)));
    } else if constexpr (Order == 2) {
      const V variance = spread(0) / divisor(spec);
      if (spec.statistic == Statistic::Std) return unscaled(0, sqrt(variance));
      return unscaled(0, unscaled(0, variance));
    } else {
      const Side sums = central();
      if (spec.statistic == Statistic::Skew) return skewness(weight, sums[2], sums[3], spec.bias);
      return kurtosis(weight, sums[2], sums[4], spec.bias);
    }
  }

  DIMWISE_INLINE V mean(int k = 0) const {
    return unscaled(k, side[k].pivot + side[k][1] / weight);
  }
  DIMWISE_INLINE Standardiser<V> standardiser(const StatisticSpec& spec) const {
    const V factor = rescaled(0, V(1));
    return {side[0].pivot, side[0][1] / weight,
            standardising_gain(spread(0) / divisor(spec), spec.eps, factor), factor};
  }

  // The covariance of y with x, once a Standardiser with this gain has been applied to x.
  DIMWISE_INLINE V covariance_times(const StatisticSpec& spec, const V& gain) const {
    return unscaled(1, co_spread() / divisor(spec) * gain);
  }

  // With d = x - mean and e = y - mean of y, the derivatives by x are
  //
  //   var:            2 n d / divisor
  //   std:            n d / sqrt(spread divisor)
  //   cov:            n e / divisor
  //   corr:           n e / sqrt(spread_x spread_y) - corr n d / spread_x
  //   slope on y:     n e / spread_y
  //   slope b on x:   n (e - 2 b d) / spread_x
  //
  // The centre is the rounded mean, so d = (x - centre) + lost. Expanding that moves `lost` into
  // the terms of lower powers.
  //
  // Slopes are found in scaled units. In a gradient that is homogeneous of degree g in the values,
  // a term of power p then needs p - g factors of the scale, which go in its exponent.
  DIMWISE_INLINE auto slope(const StatisticSpec& spec) const {
    const V share = reciprocal(weight);
    V centre[N], lost[N];
    for_sides([&](int k) {
      const V offset = side[k][1] * share;
      centre[k] = unscaled(k, side[k].pivot + offset);
      lost[k] = (rescaled(k, centre[k]) - side[k].pivot) - offset;
    });
    const int power = spec.term.power, read = N == 2 && spec.term.reads_other;
    const auto term = [&](const V& slope, [[maybe_unused]] const V& exponent) {
      const Slope<V> plain{slope, read ? centre[N - 1] : centre[0]};
      // No slope of a linear term of narrow values, with equal weights, is out of the plain range.
      if constexpr (Order == 2 && !Policy::kScales && !IsWeighted) {
        return plain;
      } else {
        return PowerSlope<V>{plain, exponent, power == 0};
      }
    };
    if constexpr (N == 2) {
      V own(0), other = number(weight / divisor(spec)), exponent = -log2_scale(1);
      if (spec.statistic == Statistic::Corr) {
        const MaskOf<V> both_vary = varies(0) & varies(1);
        own = keep_if(both_vary, -correlation() * weight / spread(0));
        other = keep_if(both_vary, weight / both_deviations());
        exponent = log2_scale(0);
      } else if (spec.statistic == Statistic::Slope) {
        other = keep_if(varies(1), weight / spread(1)), exponent = log2_scale(1);
      } else if (spec.statistic == Statistic::SlopeOfOther) {
        other = keep_if(varies(0), weight / spread(0));
        own = keep_if(varies(0), V(-2) * (co_spread() / spread(0)) * other);
        exponent = log2_scale(0, 2) - log2_scale(1);
      }
      if (power == 0) {
        // These two are linear in x, so an infinite x must not spoil their gradient.
        const bool is_linear =
            spec.statistic == Statistic::Cov || spec.statistic == Statistic::Slope;
        const V constant = own * lost[0] + other * lost[1];
        return term(is_linear ? number(constant) : constant, exponent);
      }
      return read ? term(other, exponent + log2_scale(1)) : term(own, exponent + log2_scale(0));
    } else if constexpr (Order == 2) {
      const bool is_root = spec.statistic == Statistic::Std;
      V slope = (weight + weight) / divisor(spec);
      if (is_root) {
        // Tiny weights would make the product under one root underflow.
        const V both =
            IsWeighted ? sqrt(spread(0)) * sqrt(divisor(spec)) : sqrt(spread(0) * divisor(spec));
        slope = zero_if(is_zero(both), weight / both);
      }
      if (power == 0) slope = slope * lost[0];
      return term(keep_if(divisor(spec) > V(0), slope), log2_scale(0, power - !is_root));
    } else {
      return term(shape_slope(spec, lost[0]), log2_scale(0, power + 1));
    }
  }

  // The weighted sum of the values' distances from `point`.
  DIMWISE_INLINE V distances_from(int k, const V& point) const {
    return mul_add(weight, side[k].pivot - point, side[k][1]);
  }

 private:
  template <class F>
  DIMWISE_INLINE static void for_sides(const F& f) {
    DIMWISE_UNROLL
    for (int k = 0; k < N; ++k) f(k);
  }
  // It stays finite for a weight of 0.
  DIMWISE_INLINE static V reciprocal(const V& total) { return V(1) / max(total, V(0x1p-1022)); }
  DIMWISE_INLINE static V nan_if_infinite(const V& x) { return mul_add(x, V(0), x); }
  DIMWISE_INLINE static V number(const V& x) { return keep_if(is_number(x), x); }

  DIMWISE_INLINE void move_to(const V (&target)[N]) {
    if constexpr (N == 2) {
      // Adding h_a and h_b to the distances adds  h_b (S_a + n h_a) + h_a S_b  to the sum of their
      // products, where S is the sum of first powers. The squares move by that same formula, so
      // that all three sums have the same bits when the two sides are equal, and their correlation
      // is exactly 1.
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
  // Adds another state, once it has been moved to this one's pivots.
  DIMWISE_INLINE void take(MomentState& later, const V (&pivots)[N]) {
    later.move_to(pivots);
    for_sides([&](int k) { side[k].add(later.side[k]); });
    if constexpr (N == 2) cross.add(later.cross);
    if constexpr (IsWeighted) pairs = mul_add(weight + weight, later.weight, pairs + later.pairs);
    weight = weight + later.weight;
  }

  // spread() is n S_2 - S_1^2 = n M_2, and co_spread() the same for products. divisor() is
  // n (n - correction), or with unequal weights n^2 - correction sum w_i^2. The factor n in all
  // three spares a division, and cancels in their ratios.
  DIMWISE_INLINE V spread(int k) const {
    const V sum = mul_add(weight, side[k][2], -(side[k][1] * side[k][1]));
    return IsWeighted ? max(V(0), sum) : sum;
  }
  DIMWISE_INLINE V co_spread() const {
    return nan_if_infinite(mul_add(weight, cross.value(), -(side[0][1] * side[1][1])));
  }
  DIMWISE_INLINE V divisor(const StatisticSpec& spec) const {
    if constexpr (IsWeighted) {
      const V freedom =
          mul_add(weight * weight, V(1 - spec.correction), pairs * V(spec.correction));
      return select(freedom > V(0), freedom, V(kNan));
    } else {
      return weight * (weight - V(spec.correction));  // min_periods keeps this positive.
    }
  }

  // Whether a gradient may divide by side k's spread. On a long constant run, decaying weights take
  // the spread so near 0 that the quotient would overflow, and the side then counts as constant.
  DIMWISE_INLINE MaskOf<V> varies(int k) const {
    if constexpr (IsWeighted) return (spread(k) > V(0x1p-1000)) | is_nan(spread(k));
    return spread(k) != V(0);
  }
  DIMWISE_INLINE V both_deviations() const {
    const V a = spread(0), b = spread(1);
    if constexpr (!Policy::kScales && !IsWeighted) return sqrt(a * b);
    // Here that product could leave the range. But the square of a rounded root can miss, which
    // would keep the correlation of equal sides from being exactly 1.
    const V roots = sqrt(a) * sqrt(b);
    return with_derivative_of(roots, select(a == b, a, roots));
  }
  DIMWISE_INLINE V correlation() const {
    const V ratio = co_spread() / both_deviations();
    return with_derivative_of(ratio, clamp(ratio, V(-1), V(1)));
  }
  // The least-squares slope of the other side on side k. It is NaN if side k is constant.
  DIMWISE_INLINE V regression(int k) const {
    const V ratio = co_spread() / spread(k);
    if constexpr (Policy::kScales) {
      // The ratio is multiplied by scale[k] and by the other side's unit. If those two pull in
      // opposite directions their product is in range, and otherwise it is safe to apply them in
      // turn.
      const V unit = invert_power_of_two(scale[1 - k]);
      const MaskOf<V> cancel = (scale[k] - V(1)) * (V(1) - unit) > V(0);
      return times_constant(times_constant(ratio, scale[k] * select(cancel, unit, V(1))),
                            select(cancel, V(1), unit));
    }
    return ratio;
  }
  DIMWISE_INLINE Side central() const {
    Side sums = side[0];
    sums.shift(weight, -side[0][1] / weight);
    return sums;
  }

  // The slope of one term of a skewness or kurtosis. With d = x - mean, the derivatives of M_2, M_3
  // and M_4 by x are 2 d, 3 (d^2 - M_2 / n) and 4 (d^3 - M_3 / n). So
  //
  //   of M_3 / M_2^1.5:   3 (d^2 - d M_3 / M_2 - M_2 / n) / M_2^1.5
  //   of M_4 / M_2^2:     4 (d^3 - d M_4 / M_2 - M_3 / n) / M_2^2
  //
  // a[k] is the coefficient of d^k. Putting d = (x - centre) + lost gives those of the terms.
  DIMWISE_INLINE V shape_slope(const StatisticSpec& spec, const V& lost) const {
    const Side sums = central();
    const V squares = sums[2];
    V a[4];
    if (spec.statistic == Statistic::Skew) {
      const V gain = number(skewness(weight, squares, V(3), spec.bias));
      a[0] = -gain * squares / weight, a[1] = -gain * sums[3] / squares, a[2] = gain, a[3] = V(0);
    } else {
      V gain = V(4) * weight / (squares * squares);
      if (!spec.bias) gain = keep_if(weight > V(3), gain * kurtosis_gain(weight));
      a[0] = -gain * sums[3] / weight, a[1] = -gain * sums[4] / squares, a[2] = V(0), a[3] = gain;
    }
    const int power = spec.term.power;
    const V slope = power == 3   ? a[3]
                    : power == 2 ? a[2] + V(3) * lost * a[3]
                    : power == 1 ? a[1] + lost * (V(2) * a[2] + V(3) * lost * a[3])
                                 : a[0] + lost * (a[1] + lost * (a[2] + lost * a[3]));
    return keep_if(MaskOf<V>((weight > V(1)) & (squares != V(0))), slope);
  }

  // Scaling by a power of two changes no digit, so it matters only where range is at stake.

  DIMWISE_INLINE V rescaled([[maybe_unused]] int k, const V& x) const {
    if constexpr (Policy::kScales) return times_constant(x, scale[k]);
    return x;
  }
  DIMWISE_INLINE V unscaled([[maybe_unused]] int k, const V& x) const {
    if constexpr (Policy::kScales) return times_constant(x, invert_power_of_two(scale[k]));
    return x;
  }
  DIMWISE_INLINE V log2_scale([[maybe_unused]] int k, [[maybe_unused]] int times = 1) const {
    if constexpr (Policy::kScales) return exponent_of(scale[k]) * V(times);
    return V(0);
  }

  // Returns x in scaled units, after changing the scale if x or the state would be out of range.
  DIMWISE_INLINE V scaled(int k, const V& x) {
    if constexpr (Policy::kScales) {
      const V own = rescaled(k, x), squares = side[k].sums[1].high, size = max(own * own, squares);
      const MaskOf<V> is_out_of_range =
          (size > V(kLargestSquare<V>)) |
          ((size < V(1 / kLargestSquare<V>)) & (abs(x) + squares > V(0)));
      if (any(is_out_of_range)) [[unlikely]] {
        const V held = unscaled(k, max(sqrt(squares), abs(side[k].pivot)));
        const V peak = max(held, abs(x));
        use_scale(k,
                  select(MaskOf<V>(is_out_of_range & is_number(peak)), scale_for(peak), scale[k]));
      }
    }
    return rescaled(k, x);
  }

  DIMWISE_INLINE void use_scale(int k, const V& wanted) {
    // The ratio of two scales may not fit a float64, so it is clamped. Only a state of zeros is
    // ever scaled up by more. A larger step down has a second factor, `rest`, which matters only to
    // the first powers: their values are then negligible, but their derivatives are not.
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

  // Gives both states the smaller of their scales. A state of zeros accepts any.
  DIMWISE_INLINE void share_scales([[maybe_unused]] MomentState& other) {
    if constexpr (Policy::kScales) {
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

template <class Policy, int Order, int N = 1, bool IsWeighted = false>
struct MomentsOf {
  static constexpr int kInputs = N;
  static constexpr bool kOrdered = false, kIsVariance = Order == 2 && N == 1;
  template <class V>
  using State = MomentState<V, Policy, Order, N, IsWeighted>;
};

template <class S>
concept IsVariance = S::kIsVariance;

// The kinds Variance, Shape and Covariance: powers up to `Order` of N inputs.
template <StateKind K, int Order, int N>
struct MomentKind {
  static constexpr StateKind kState = K;

  template <ExtentKind E, Pass, class T>
  static void with_summary(const StatisticSpec& /*spec*/, const auto& f) {
    // To shorten the build, only windows have float32 kernels for the rarer statistics.
    using U = std::conditional_t<E == kRolling || K == StateKind::Variance, T, double>;
    using Policy = std::conditional_t<E == kEwm, ScaledFor<U>, CompensatedFor<U>>;
    f.template operator()<MomentsOf<Policy, Order, N, E == kEwm>, U>();
  }

  template <class Policy, bool IsWeighted>
  using WholeTensor = MomentsOf<Policy, Order, N, IsWeighted>;

  // Two passes: the first finds each group's mean, which is the pivot of the second.
  template <class V>
  static auto of_groups(const auto& groups, const StatisticSpec& spec, const V& x,
                        [[maybe_unused]] const V& y) {
    Sample<V, N> sample;
    if constexpr (N == 2) {
      sample = sample_of(spec, x, y);
    } else {
      sample = sample_of(spec, x);
    }
    MomentState<V, ScaledFor<double>, Order, N, false> state;
    state.weight = groups.total(sample.weight);
    V distance[N];
    for (int k = 0; k < N; ++k) {
      auto& side = state.side[k];
      state.scale[k] = groups.scale_of(sample.x[k]);
      const V scaled = groups.scaled(sample.x[k], state.scale[k]);
      const V mean = detached(groups.total(scaled) / state.weight);
      side.pivot = keep_if(is_finite(mean), mean);
      V power = distance[k] = keep_if(sample.is_present, scaled - groups.spread(side.pivot));
      for (int p = 0; p < Order; ++p) {
        if (p > 0) power = power * distance[k];
        side.sums[p] = {groups.total(power)};
      }
    }
    if constexpr (N == 2) state.cross = {groups.total(distance[0] * distance[1])};
    return state;
  }
};

}  // namespace dimwise::DIMWISE_TARGET
