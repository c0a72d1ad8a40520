// The summaries behind min and max, and their indices. A minimum is the maximum of the negatives.
#pragma once

#include "ops/moving/summary.h"

namespace dimwise::DIMWISE_TARGET {

DIMWISE_INLINE double sign_for(const Moving& moving) {
  return moving.statistic == Statistic::Min || moving.statistic == Statistic::ArgMin ? -1 : 1;
}

struct Highest {
  static constexpr int kInputs = 1;
  static constexpr bool kOrdered = false, kIsExtreme = true;

  template <class V>
  struct State {
    V weight, best;

    DIMWISE_INLINE static State empty() { return {V(0), V(-kInfinity)}; }
    DIMWISE_INLINE void add(const Sample<V, 1>& sample) { merge({sample.weight, sample.x[0]}); }
    DIMWISE_INLINE void merge(const State& later) {
      *this = {weight + later.weight, max(later.best, best)};  // which passes over a NaN
    }
    DIMWISE_INLINE V value(const Moving& moving) const {
      return select(weight > V(0), best * V(sign_for(moving)), V(kNan));
    }
  };
};

struct FirstHighest {
  static constexpr int kInputs = 1;
  static constexpr bool kOrdered = true, kIsExtreme = true;

  template <class V>
  struct State {
    V weight, best;
    V steps, age;  // in all, missing ones too; and since the best

    DIMWISE_INLINE static State empty() { return {V(0), V(kNan), V(0), V(0)}; }
    DIMWISE_INLINE void add(const Sample<V, 1>& sample) {
      merge({sample.weight, sample.x[0], V(1), V(0)});
    }
    DIMWISE_INLINE void merge(const State& later) {
      const MaskOf<V> wins = (later.best > best) | is_nan(best);
      *this = {weight + later.weight, select(wins, later.best, best), steps + later.steps,
               select(wins, later.age, age + later.steps)};
    }
    // An index counts from the state's first step.
    DIMWISE_INLINE V value(const Moving& moving) const {
      if (!is_index(moving.statistic)) return best * V(sign_for(moving));
      return select(weight > V(0), steps - V(1) - age, V(-1));
    }
    DIMWISE_INLINE Slope<V> slope(const Moving& /*moving*/) const {
      return {keep_if(weight > V(0), V(1)), V(0)};
    }
    // Whether the best is one of the steps before the last.
    DIMWISE_INLINE V carries_on() const { return keep_if(age > V(0), V(1)); }
  };
};

}  // namespace dimwise::DIMWISE_TARGET
