// The summaries behind min, max, argmin and argmax: they take samples and give the largest, or its
// index. A minimum is the maximum of the negated samples.
#pragma once

#include "stats/summary.h"

namespace dimwise::DIMWISE_TARGET {

DIMWISE_INLINE double sign_for(const StatisticSpec& spec) {
  return spec.statistic == Statistic::Min || spec.statistic == Statistic::ArgMin ? -1 : 1;
}

struct Maximum {
  static constexpr int kInputs = 1;
  static constexpr bool kOrdered = false, kIsExtreme = true;

  template <class V>
  struct State {
    V weight, best;

    DIMWISE_INLINE static State empty() { return {V(0), V(-kInfinity)}; }
    DIMWISE_INLINE void add(const Sample<V, 1>& sample) { merge({sample.weight, sample.x[0]}); }
    DIMWISE_INLINE void merge(const State& later) {
      *this = {weight + later.weight, max(later.best, best)};  // max() ignores a NaN in later.best.
    }
    DIMWISE_INLINE V value(const StatisticSpec& spec) const {
      return select(weight > V(0), best * V(sign_for(spec)), V(kNan));
    }
  };
};

// The maximum and the position where it first occurs. A value is `Parts` numbers, the most
// significant first. Only 64-bit integers need two.
template <int Parts>
struct IndexedMaximumOf {
  static constexpr int kInputs = Parts;
  static constexpr bool kOrdered = true, kIsExtreme = true;

  template <class V>
  struct State {
    V weight, best[Parts];
    V steps, age;  // How many steps it covers, missing ones too, and how many follow the best.

    DIMWISE_INLINE static State empty() { return of(V(0), V(kNan), V(kNan), V(0)); }
    DIMWISE_INLINE void add(const Sample<V, Parts>& sample) {
      merge(of(sample.weight, sample.x[0], sample.x[Parts - 1], V(1)));
    }
    DIMWISE_INLINE void merge(const State& later) {
      MaskOf<V> wins = (later.best[0] > best[0]) | is_nan(best[0]);
      if constexpr (Parts == 2) {
        wins = wins | ((later.best[0] == best[0]) & (later.best[1] > best[1]));
        best[1] = select(wins, later.best[1], best[1]);
      }
      best[0] = select(wins, later.best[0], best[0]);
      age = select(wins, later.age, age + later.steps);
      weight = weight + later.weight, steps = steps + later.steps;
    }
    // An index counts from the state's first step.
    DIMWISE_INLINE V value(const StatisticSpec& spec) const {
      if (spec.pass != Pass::Indices) return best[0] * V(sign_for(spec));
      return select(weight > V(0), steps - V(1) - age, V(-1));
    }
    DIMWISE_INLINE Slope<V> slope(const StatisticSpec& /*spec*/) const {
      return {keep_if(weight > V(0), V(1)), V(0)};
    }
    // Whether the best is one of the steps before the last.
    DIMWISE_INLINE V keeps_earlier_pick(const StatisticSpec& /*spec*/) const {
      return keep_if(age > V(0), V(1));
    }

   private:
    DIMWISE_INLINE static State of(const V& weight, const V& high, const V& low, const V& steps) {
      State state;
      state.best[Parts - 1] = low, state.best[0] = high;
      state.weight = weight, state.steps = steps, state.age = V(0);
      return state;
    }
  };
};
using IndexedMaximum = IndexedMaximumOf<1>;

struct ExtremeKind {
  static constexpr StateKind kState = StateKind::Extreme;

  // An expanding float64 extreme shares the kernel of its index, which shortens the build.
  template <ExtentKind E, Pass P, class T>
  static void with_summary(const StatisticSpec& /*spec*/, const auto& f) {
    if constexpr (P == Pass::Results && (E == kRolling || !is_double_precision<T>)) {
      f.template operator()<Maximum, T>();
    } else {
      f.template operator()<IndexedMaximum, double>();
    }
  }

  template <class, bool>
  using WholeTensor = IndexedMaximum;

  template <class V>
  static auto of_groups(const auto& groups, const StatisticSpec& spec, const V& x, const V& /*y*/) {
    const double sign = sign_for(spec);
    return Maximum::State<V>{groups.total(sample_of(spec, x).weight),
                             groups.at_peak(sign < 0 ? -x : x, x) * V(sign)};
  }
};

}  // namespace dimwise::DIMWISE_TARGET
