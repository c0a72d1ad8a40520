// The CPU's dense accumulators of rolling. They take complete windows in which no value is missing,
// or in which a NaN may simply travel to the result, so they have no mask, count or scale. Each has
// a `screen` that says which elements it can take.
#pragma once

#include "core/window.h"
#include "ops/moving/accumulator.h"
#include "simd/refined.h"
#include "stats/dense.h"

namespace dimwise::DIMWISE_TARGET {

inline bool has_dense_results(const StatisticSpec& spec, const WindowBounds& window) {
  return spec.statistic != Statistic::Count && spec.min_periods <= double(window.size()) &&
         has_narrow_options(spec);
}

// Magnitudes in this range keep the fourth powers of their distances far from float64's limits.
inline constexpr double kOrdinaryMagnitude = 0x1p100;

// What the dense accumulators and adjoints share. `Sums` is the template of their state.
template <template <class> class Sums, class T, int N = 1>
struct CompleteWindow {
  using Inputs = std::conditional_t<N == 2, Types<T, T>, Types<T>>;
  using Outputs = Types<T>;
  using Lane = double;
  static constexpr bool kOrdered = false;
  template <class V>
  using State = Sums<V>;

  Statistic statistic;
  double size, share;  // The share is 1 / size.
  Screen screen;

  CompleteWindow(const StatisticSpec& spec, const WindowBounds& window)
      : statistic(spec.statistic),
        size(double(window.size())),
        share(1 / size),
        screen{.refuses_nan = spec.skips_nan && spec.min_periods < size} {}

  template <class V>
  DIMWISE_INLINE State<V> empty() const {
    return {};
  }
  template <class Any, class... V>
  DIMWISE_INLINE void add(Any& state, const V&... x) const {
    state.add(x...);
  }
  template <class Any>
  DIMWISE_INLINE void join(Any& state, const Any& later) const {
    state.join(later);
  }
};

template <class V>
struct WindowSum {
  V sum = V(0);

  DIMWISE_INLINE void add(const V& x) { sum = sum + x; }
  DIMWISE_INLINE void join(const WindowSum& later) { add(later.sum); }
};

// BoundedMean says why a float64 mean needs the bounds.
template <class V>
struct BoundedSum {
  V sum = V(0), least = V(kInfinity), greatest = V(-kInfinity);

  DIMWISE_INLINE void add(const V& x) { join({x, x, x}); }
  DIMWISE_INLINE void join(const BoundedSum& later) {
    *this = {sum + later.sum, min(later.least, least), max(later.greatest, greatest)};
  }
};

template <template <class> class Sums, class T>
struct SumOfWindow : CompleteWindow<Sums, T> {
  double factor = this->statistic == Statistic::Mean ? this->share : 1;

  SumOfWindow(const StatisticSpec& spec, const WindowBounds& window)
      : CompleteWindow<Sums, T>(spec, window) {
    if (is_double_precision<T>) this->screen.limit = 0x1p960;  // No sum of these overflows.
  }

  template <int, class V>
  DIMWISE_INLINE V finish(const WindowSum<V>& state) const {
    return is_double_precision<T> ? state.sum : state.sum * V(factor);
  }
  template <int, class V>
  DIMWISE_INLINE V finish(const BoundedSum<V>& state) const {
    return clamp(quotient_from(state.sum, V(this->size), V(factor)), state.least, state.greatest);
  }
};

template <int Order>
struct PowersUpTo {
  template <class V>
  using Sums = DistanceSums<V, Order>;
};

// What the statistics of the powers of distances share.
template <template <class> class Sums, class T, int N = 1>
struct PowersOfWindow : CompleteWindow<Sums, T, N> {
  static constexpr bool kTakesDistances = true;

  double divisor, scale;  // A variance is its spread / divisor, or its spread * scale.

  PowersOfWindow(const StatisticSpec& spec, const WindowBounds& window)
      : CompleteWindow<Sums, T, N>(spec, window),
        divisor(this->size * (this->size - spec.correction)),
        scale(1 / divisor) {
    if (is_double_precision<T>)
      this->screen.least = 1 / kOrdinaryMagnitude, this->screen.limit = kOrdinaryMagnitude;
  }

 protected:
  template <class V>
  DIMWISE_INLINE V divided(const V& spread) const {
    if constexpr (is_double_precision<T>) return quotient_from(spread, V(divisor), V(scale));
    return spread * V(scale);
  }
};

template <class T>
struct VarianceOfWindow : PowersOfWindow<PowersUpTo<2>::Sums, T> {
  using PowersOfWindow<PowersUpTo<2>::Sums, T>::PowersOfWindow;

  template <int, class V>
  DIMWISE_INLINE V finish(const DistanceSums<V, 2>& state) const {
    const V spread = state.spread(V(this->size));
    if (this->statistic == Statistic::Var) return this->divided(spread);
    if constexpr (is_double_precision<T>) return sqrt(this->divided(spread));
    return root_for_float(mul_add(spread, V(this->scale), V(kNegligibleVariance)));
  }
};

template <class T>
struct ZScoreOfWindow : PowersOfWindow<PowersUpTo<2>::Sums, T> {
  using StepInput = T;
  static constexpr bool kReadsOwnStep = true;

  DenseZScore z_score;

  ZScoreOfWindow(const StatisticSpec& spec, const WindowBounds& window)
      : PowersOfWindow<PowersUpTo<2>::Sums, T>(spec, window), z_score(spec, this->size) {}

  template <int, class V>
  DIMWISE_INLINE V finish(const DistanceSums<V, 2>& state, const V& distance) const {
    return z_score.of<T>(state, distance);
  }
};

template <class T>
struct CovarianceOfWindow : PowersOfWindow<PairSums, T, 2> {
  using PowersOfWindow<PairSums, T, 2>::PowersOfWindow;

  template <int, class V>
  DIMWISE_INLINE V finish(const PairSums<V>& state) const {
    const V n(this->size), both = state.co_spread(n);
    // The product with 0 makes NaN of an infinite value's covariance.
    if (this->statistic == Statistic::Cov) return this->divided(mul_add(both, V(0), both));
    const V other = state.y.spread(n);
    if (this->statistic == Statistic::Slope) return mul_add(both, V(0), both) / other;
    const V squared = state.x.spread(n) * other;
    // The root of a rounded square is exact, so equal sides give exactly 1.
    if constexpr (is_double_precision<T>) return clamp(both / sqrt(squared), V(-1), V(1));
    return select(squared > V(0), both * refined_reciprocal_root(squared), V(kNan));
  }
};

// A skewness is gain M_3 / M_2^1.5, and a kurtosis gain M_4 / M_2^2 + offset. See stats/shape.h.
template <class T>
struct ShapeOfWindow : PowersOfWindow<PowersUpTo<4>::Sums, T> {
  double gain, offset;

  ShapeOfWindow(const StatisticSpec& spec, const WindowBounds& window)
      : PowersOfWindow<PowersUpTo<4>::Sums, T>(spec, window),
        gain(spec.statistic == Statistic::Skew ? skewness(this->size, 1., 1., spec.bias)
             : spec.bias                       ? this->size
                                               : this->size * kurtosis_gain(this->size)),
        offset(kurtosis(this->size, 1., 0., spec.bias)) {}

  template <int, class V>
  DIMWISE_INLINE V finish(const DistanceSums<V, 4>& state) const {
    const V mean = state.sums[0] * V(this->share), squares = state.template central<2>(mean);
    const V root = refined_reciprocal_root(squares), unit = root * root;
    const V result =
        this->statistic == Statistic::Skew
            ? state.template central<3>(mean) * unit * (root * V(gain))
            : mul_add(state.template central<4>(mean) * unit, unit * V(gain), V(offset));
    return select(squares > V(0), result, V(kNan));
  }
};

// The largest value, and the step that first has it.
template <class V>
struct FirstMaximum {
  V best = V(-kInfinity), index = V(0), steps = V(0);

  DIMWISE_INLINE void add(const V& x) { join({x, V(-0.), V(1)}); }  // Adding -0 costs nothing.
  DIMWISE_INLINE void join(const FirstMaximum& later) {
    index = select(later.best > best, later.index + steps, index);
    best = max(later.best, best), steps = steps + later.steps;
  }
};
template <class V>
struct PlainMaximum {
  V best = V(-kInfinity);

  DIMWISE_INLINE void add(const V& x) { best = max(x, best); }
  DIMWISE_INLINE void join(const PlainMaximum& later) { add(later.best); }
};

// An extreme or its index, in the elements' own width. max() would drop a NaN, so it refuses any.
template <class T, bool GivesIndex>
struct ExtremeOfWindow : CompleteWindow<PlainMaximum, T> {
  using Outputs = Types<std::conditional_t<GivesIndex, int64_t, T>>;
  using Lane = T;
  static constexpr bool kOrdered = GivesIndex;
  template <class V>
  using State = std::conditional_t<GivesIndex, FirstMaximum<V>, PlainMaximum<V>>;

  T sign;

  ExtremeOfWindow(const StatisticSpec& spec, const WindowBounds& window)
      : CompleteWindow<PlainMaximum, T>(spec, window), sign(T(sign_for(spec))) {
    this->screen.refuses_nan = true;
  }

  template <class V>
  DIMWISE_INLINE State<V> empty() const {
    return {};
  }
  template <class V>
  DIMWISE_INLINE void add(State<V>& state, const V& x) const {
    state.add(x * V(sign));
  }
  template <class Any>
  DIMWISE_INLINE void merge(Any& state, const Any& later) const {
    state.join(later);
  }
  template <int, class V>
  DIMWISE_INLINE V finish(const State<V>& state) const {
    if constexpr (GivesIndex) return state.index;
    return state.best * V(sign);
  }
};

// The dense accumulator that gives the results of summary S, or None.
template <class T>
None dense_for(const void* summary);
template <class T, class Policy>
SumOfWindow<WindowSum, T> dense_for(const Totals<Policy>* summary);
template <class T, class S>
SumOfWindow<BoundedSum, T> dense_for(const BoundedMean<S>* summary);
template <class T, class Policy>
VarianceOfWindow<T> dense_for(const MomentsOf<Policy, 2>* summary);
template <class T, class Policy>
ShapeOfWindow<T> dense_for(const MomentsOf<Policy, 4>* summary);
template <class T, class Policy>
CovarianceOfWindow<T> dense_for(const MomentsOf<Policy, 2, 2>* summary);
template <class T>
ExtremeOfWindow<T, false> dense_for(const Maximum* summary);
template <class T>
ExtremeOfWindow<T, true> dense_for(const IndexedMaximum* summary);

template <class S, class T>
using DenseFor = decltype(dense_for<T>(static_cast<S*>(nullptr)));

}  // namespace dimwise::DIMWISE_TARGET
