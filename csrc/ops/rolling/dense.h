// Gives the common accumulators of rolling their dense paths (see core/dense.h). Each path moves
// between a summary and a state of stats/dense.h, and finishes a complete window with constants.
#pragma once

#include "core/dense.h"
#include "ops/moving/accumulator.h"
#include "ops/moving/gradient.h"
#include "simd/convert.h"
#include "simd/refined.h"
#include "simd/rough.h"
#include "stats/dense.h"

namespace dimwise::DIMWISE_TARGET {

template <class A, class Dense>
struct WithDensePath : A {
  Dense dense;
};

// What the paths over a call's inputs share. They give the results of complete windows. If those
// are the only windows that have enough values, they also give NaN for all the others.
struct CompleteWindows {
  Statistic statistic;
  double size, share;  // The share is 1 / size.
  bool are_defined;    // A complete window has enough values.
  bool nan_travels;    // No other window has.

  CompleteWindows(const StatisticSpec& spec, const WindowBounds& window)
      : statistic(spec.statistic),
        size(double(window.size())),
        share(1 / size),
        are_defined(spec.min_periods <= size),
        nan_travels(spec.min_periods >= size) {}

  DIMWISE_INLINE bool is_complete(const auto& core, int stretch) const {
    return are_defined && core.weight == size - (stretch - 1);
  }
  DIMWISE_INLINE bool can_resume(const auto& core, int stretch) const {
    return nan_travels || is_complete(core, stretch);
  }
  // Whether a result is right, given a value of its state that is NaN if any step was.
  DIMWISE_INLINE bool accepts(const auto& value) const { return is_number(value) || nan_travels; }
};

// count, sum and mean. S is their summary.
template <class S, class T>
struct DenseTotals : CompleteWindows {
  using Lane = std::conditional_t<sizeof(T) == 2, float, double>;
  using State = DenseSum<Lane>;
  using Summary = StateOf<S, double>;
  static constexpr bool kIsBounded = requires(Summary summary) { summary.least; };
  static constexpr bool kMayOverflow = is_one_of<T, BFloat16, double>;

  Lane factor = Lane(statistic == Statistic::Mean ? share : 1);

  DIMWISE_INLINE State start(int /*count*/, const auto& steps) const {
    return steps(0, [](Lane x) { return State{x}; });
  }
  DIMWISE_INLINE bool can_summarise(const State& state) const { return is_finite(state.sum); }
  DIMWISE_INLINE Summary summary(const State& state, int count) const {
    Summary totals = Summary::empty();
    totals.weight = count, totals.sums[0].high = state.sum;
    if constexpr (Summary::kSums == 2) totals.sums[1].high = state.sum * (1 / kHugeUnit);
    if constexpr (kIsBounded) {
      // The bounds are only there to keep the mean of a constant exact.
      totals.least = state.varies ? -kInfinity : state.pivot;
      totals.greatest = state.varies ? kInfinity : state.pivot;
    }
    return totals;
  }

  // The pivot is NaN only for an incomplete core.
  DIMWISE_INLINE State resume(const Summary& core, int stretch, const auto& /*extras*/) const {
    if (!is_complete(core, stretch)) return {Lane(kNan), Lane(kNan), true};
    State state{0, Lane(core.sums[0].value() + 0.)};  // The addition makes a sum of zeros +0.
    if constexpr (kIsBounded) state.pivot = core.least, state.varies = core.least != core.greatest;
    return state;
  }
  DIMWISE_INLINE bool finish(const State& state, int /*k*/, T (&outputs)[1]) const {
    if constexpr (kIsBounded) {
      outputs[0] = state.varies ? quotient_from(state.sum, size, share) : state.pivot;
    } else if constexpr (is_double_precision<T>) {
      outputs[0] = statistic == Statistic::Count ? size : state.sum;
    } else {
      outputs[0] = convert<T>(state.sum * factor);
    }
    if constexpr (kMayOverflow) return (abs(state.sum) < kLargest) | is_nan(state.pivot);
    return accepts(convert<float>(outputs[0]));
  }

 private:
  // Below this, the product in quotient_from() cannot overflow either.
  static constexpr Lane kLargest = Lane(is_double_precision<T> ? 0x1p1023 : 0x1p127);
};

// What the results and the slopes of var and std share.
//
// A narrow window's pivot is any of its values. That cancels at most a factor of its size, which
// float64 has the digits for. A float64 window's is the mean of its core, which is at least half of
// the window (see BalancedMoments), so at most a factor of two cancels.
template <class S, class T>
struct DenseVariance : CompleteWindows {
  using Lane = double;
  using State = DenseMoments<double>;
  using Summary = StateOf<S, double>;
  static constexpr bool kIsWide = is_double_precision<T>;

  double divisor, scale;  // The variance is spread / divisor, or spread * scale.

  DenseVariance(const StatisticSpec& spec, const WindowBounds& window)
      : CompleteWindows(spec, window),
        divisor(size * (size - spec.correction)),
        scale(1 / divisor) {
    // The divisor or its square could overflow, so the path declines every stretch.
    if (!has_narrow_options(spec)) are_defined = nan_travels = false;
  }

  DIMWISE_INLINE State start([[maybe_unused]] int count, const auto& steps) const {
    State state = steps(0, [](double x) { return State{x}; });
    if constexpr (kIsWide) {
      for (int k = 1; k < count; ++k) steps(k, [&](double x) { state.add(k, x); });
      return {mul_add(state.first(), double(approx_reciprocal(float(count))), state.pivot)};
    }
    return state;
  }
  DIMWISE_INLINE bool can_summarise(const State& state) const {
    return is_finite(state.second()) && !needs_scale(state);
  }
  DIMWISE_INLINE Summary summary(const State& state, int count) const {
    Summary moments = Summary::empty();
    auto& side = moments.side[0];
    moments.weight = count, side.pivot = state.pivot;
    side.sums[0].high = state.first(), side.sums[1].high = state.second();
    return moments;
  }

  DIMWISE_INLINE bool can_resume(const Summary& core, int stretch) const {
    if (!is_complete(core, stretch)) return nan_travels;
    if constexpr (kIsWide) {
      if (core.scale[0] != 1) return false;
    }
    return is_finite(core.side[0][2]);
  }
  DIMWISE_INLINE State resume(const Summary& core, int stretch, const auto& /*extras*/) const {
    const auto& side = core.side[0];
    return {side.pivot, {side[1], is_complete(core, stretch) ? side[2] : kNan}, side[2] != 0};
  }

  // Whether the summary would have to scale these values. It is false for NaN.
  DIMWISE_INLINE bool needs_scale([[maybe_unused]] const State& state) const {
    if constexpr (kIsWide) {
      constexpr double kMost = kLargestSquare<double>;
      const double magnitude = mul_add(state.pivot, state.pivot, state.second());
      return (magnitude > kMost) | ((magnitude < 1 / kMost) & (state.varies | (state.pivot != 0)));
    }
    return false;
  }
};

// IsRoot tells std from var. A branch on that would keep the results of a stretch from overlapping.
template <class S, class T, bool IsRoot>
struct DenseVarianceResults : DenseVariance<S, T> {
  using DenseVariance<S, T>::DenseVariance;

  DIMWISE_INLINE bool finish(const DenseMoments<double>& state, int /*k*/, T (&outputs)[1]) const {
    const double spread = state.powers.spread(this->size);
    if constexpr (is_double_precision<T>) {
      const double variance = quotient_from(spread, this->divisor, this->scale);
      outputs[0] = IsRoot ? sqrt(variance) : variance;
      return this->accepts(state.second()) & !this->needs_scale(state);
    } else {
      const double variance = mul_add(spread, this->scale, kNegligibleVariance);
      const auto result = float(IsRoot ? root_for_float(variance) : variance);
      outputs[0] = convert<T>(result);
      return this->accepts(result);
    }
  }
};

template <class S, class T>
struct DenseZScores : DenseVariance<S, T> {
  DenseZScore z_score;

  DenseZScores(const StatisticSpec& spec, const WindowBounds& window)
      : DenseVariance<S, T>(spec, window), z_score(spec, this->size) {}

  DIMWISE_INLINE bool finish(const DenseMoments<double>& state, int /*k*/, T (&outputs)[1],
                             double x) const {
    outputs[0] = T(z_score.of<T>(state.powers, x - state.pivot));
    return this->accepts(state.second()) & !this->needs_scale(state);
  }
};

// The slopes and centres of var and std. MomentState::slope() has the formulas.
template <class S, class T>
struct DenseVarianceSlopes : DenseVariance<S, T> {
  bool corrects_rounding = false;  // The term is the one that makes up for the rounded centre.

  DenseVarianceSlopes(const StatisticSpec& spec, const WindowBounds& window)
      : DenseVariance<S, T>(spec, window) {
    const double freedom = this->size - spec.correction;
    if (spec.statistic == Statistic::Std) {
      of_spread_ = freedom * this->share;
    } else {
      constant_ = freedom * freedom / 4;
    }
  }

  DIMWISE_INLINE bool finish(const DenseMoments<double>& state, int /*k*/, double (&outputs)[2],
                             double grad) const {
    const double n = this->size, offset = state.first() * this->share,
                 centre = state.pivot + offset;
    // A variance takes the root of a constant, which spares both a branch and a kernel.
    const double square = mul_add(state.powers.spread(n), of_spread_, constant_);
    const bool counts = (square > 0) & (grad != 0);
    double slope = refined_reciprocal_root(square);
    if (is_double_precision<T> && corrects_rounding) slope *= (centre - state.pivot) - offset;
    outputs[0] = keep_if(counts, slope * grad), outputs[1] = keep_if(counts, centre);
    // A window with an infinity is NaN too, but unlike an incomplete one it has a gradient.
    const bool is_right = this->accepts(state.second()) & (state.second() != kInfinity);
    if constexpr (is_double_precision<T>)
      return is_right & !this->needs_scale(state) & !is_wrapped(outputs[0]);
    return is_right;
  }

 private:
  double of_spread_ = 0, constant_ = 0;  // The slope is 1 / sqrt(of_spread_ spread + constant_).
};

// Chooses how a variance's states are merged, and how long its stretches may be.
template <class A>
struct BalancedMoments : A {
  static constexpr bool kIsWide = is_double_precision<ElementOf<A>>;
  static constexpr int kFewestTiles = kIsWide ? 2 : 1;

  // join() has no division, but lets up to a factor of the window's size cancel.
  template <class Any>
  DIMWISE_INLINE void merge(Any& state, const Any& later) const {
    !kIsWide&& this->dense.size < 0x1p24 ? state.join(later) : state.merge(later);
  }
};

// What the paths that find an extreme share. S is Maximum, or IndexedMaximum.
template <class S, class T>
struct DenseExtreme : CompleteWindows {
  using Lane = std::conditional_t<is_double_precision<T>, double, float>;
  using State = DenseMaximum<Lane>;
  using Summary = StateOf<S, double>;

  Lane sign;
  double first;  // The offset of a window's first step from its result.

  DenseExtreme(const StatisticSpec& spec, const WindowBounds& window)
      : CompleteWindows(spec, window), sign(Lane(sign_for(spec))), first(double(window.first)) {
    // float32 could not number the steps of a longer window, so the path declines every stretch.
    if (S::kOrdered && size > 0x1p23) are_defined = nan_travels = false;
  }

  DIMWISE_INLINE State start(int /*count*/, const auto& /*steps*/) const { return {sign}; }
  DIMWISE_INLINE bool can_summarise(const State& state) const { return is_number(state.best); }
  DIMWISE_INLINE Summary summary(const State& state, int count) const {
    if constexpr (S::kOrdered) {
      return {double(count), {state.best}, double(count), Lane(count - 1) - state.index};
    } else {
      return {double(count), state.best};
    }
  }
  // Steps are numbered from the start of the stretch's first window.
  DIMWISE_INLINE State resume(const Summary& core, int stretch, const auto& /*extras*/) const {
    if (!is_complete(core, stretch)) return {sign, Lane(kNan)};
    if constexpr (S::kOrdered) {
      return {sign, Lane(core.best[0]), Lane(size - 1 - core.age)};
    } else {
      return {sign, Lane(core.best)};
    }
  }

  // The extreme itself.
  DIMWISE_INLINE bool finish(const State& state, int /*k*/, T (&outputs)[1]) const {
    outputs[0] = convert<T>(state.best * sign);
    return accepts(state.best);
  }
  // Its index, as IndexInWindow gives it.
  DIMWISE_INLINE bool finish(const State& state, int k, int64_t (&outputs)[1],
                             double position) const {
    outputs[0] = is_number(state.best) ? int64_t(index_of(state, k, position)) : -1;
    return accepts(state.best);
  }
  // The outputs of PickInWindow.
  DIMWISE_INLINE bool finish(const State& state, int k, double (&outputs)[2], double grad,
                             double position) const {
    outputs[0] = keep_if(is_number(state.best), grad);
    outputs[1] = keep_if(is_number(state.best), index_of(state, k - 1, position));
    return accepts(state.best);
  }

 private:
  DIMWISE_INLINE double index_of(const State& state, int k, double position) const {
    return (position + first) + (state.index - Lane(k));
  }
};

// The slopes of sum and mean depend only on whether a window has a NaN, which its maximum shows.
template <class S, class T>
struct DenseTotalSlopes : CompleteWindows {
  using Lane = T;
  using State = DenseMaximum<T>;
  using Summary = StateOf<S, double>;

  double slope = statistic == Statistic::Mean ? share : 1;

  DIMWISE_INLINE State start(int /*count*/, const auto& /*steps*/) const { return {1}; }
  DIMWISE_INLINE bool can_summarise(const State& state) const { return is_number(state.best); }
  DIMWISE_INLINE Summary summary(const State& /*state*/, int count) const {
    return {double(count), {}};
  }
  DIMWISE_INLINE State resume(const Summary& core, int stretch, const auto& /*extras*/) const {
    return {1, T(is_complete(core, stretch) ? 0 : kNan)};
  }
  DIMWISE_INLINE bool finish(const State& state, int /*k*/, double (&outputs)[1], T grad) const {
    outputs[0] = slope * keep_if(is_number(state.best), grad);
    return accepts(state.best);
  }
};

// The next two sum the terms of a gradient, none of which is ever missing.

template <class Terms, class T>
struct DenseConstantGradient {
  using Lane = double;
  using State = DenseSum<double>;
  using Summary = StateOf<Terms, double>;

  DIMWISE_INLINE State start(int /*count*/, const auto& /*steps*/) const { return {0}; }
  DIMWISE_INLINE bool can_summarise(const State& /*state*/) const { return true; }
  DIMWISE_INLINE Summary summary(const State& state, int /*count*/) const { return {{state.sum}}; }
  DIMWISE_INLINE bool can_resume(const Summary& /*core*/, int /*stretch*/) const { return true; }
  DIMWISE_INLINE State resume(const Summary& core, int /*stretch*/, const auto& /*extras*/) const {
    return {0, core.slopes.value()};
  }
  DIMWISE_INLINE bool finish(const State& state, int /*k*/, T (&outputs)[1], T x) const {
    outputs[0] = keep_if(is_number(x), T(state.sum));
    return true;
  }
};

// This is for float32 elements, whose terms have no more than the error of their rounded centres
// about any pivot that is no larger than x.
template <class Terms>
struct DenseLinearGradient {
  using Lane = double;
  using State = DenseLinearTerms<double>;
  using Summary = StateOf<Terms, double>;

  // A total's pivot is the centre of its steepest slope, as PowerTerms expects.
  DIMWISE_INLINE State start(int count, const auto& steps) const {
    State state{0};
    for (int k = 0; k < count; ++k) {
      steps(k, [&](double slope, double centre) {
        if (abs(slope) > state.steepest) state = {centre, abs(slope)};
      });
    }
    return state;
  }
  DIMWISE_INLINE bool can_summarise(const State& state) const { return is_finite(state.moment); }
  DIMWISE_INLINE Summary summary(const State& state, int /*count*/) const {
    return {state.steepest, {state.slopes}, {}, {state.pivot, {{state.moment}}}};
  }

  DIMWISE_INLINE bool can_resume(const Summary& /*core*/, int /*stretch*/) const { return true; }
  // A stretch's pivot is its smallest element. So a spike costs its neighbours no digits, and the
  // gradient of a constant is exactly 0.
  DIMWISE_INLINE State resume(const Summary& core, int stretch, const auto& extras) const {
    auto smallest = float(kInfinity);
    DIMWISE_UNROLL
    for (int k = 0; k < stretch; ++k)
      extras(k, [&](float x) { smallest = select(abs(x) < abs(smallest), x, smallest); });
    auto powers = core.powers;
    powers.move_to(core.slopes.value(), smallest);
    return {powers.pivot, 0, core.slopes.value(), powers[1]};
  }
  DIMWISE_INLINE bool finish(const State& state, int /*k*/, float (&outputs)[1], float x) const {
    outputs[0] = keep_if(is_number(x), float(state.at(x)));
    return is_finite(outputs[0]);
  }
};

}  // namespace dimwise::DIMWISE_TARGET
