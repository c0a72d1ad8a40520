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

// A value is `Parts` numbers, the most significant first. Only 64-bit integers need two.
template <int Parts>
struct FirstHighestOf {
  static constexpr int kInputs = Parts;
  static constexpr bool kOrdered = true, kIsExtreme = true;

  template <class V>
  struct State {
    V weight, best[Parts];
    V steps, age;  // in all, missing ones too; and since the best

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
    DIMWISE_INLINE V value(const Moving& moving) const {
      if (!is_index(moving.statistic)) return best[0] * V(sign_for(moving));
      return select(weight > V(0), steps - V(1) - age, V(-1));
    }
    DIMWISE_INLINE Slope<V> slope(const Moving& /*moving*/) const {
      return {keep_if(weight > V(0), V(1)), V(0)};
    }
    // Whether the best is one of the steps before the last.
    DIMWISE_INLINE V carries_on() const { return keep_if(age > V(0), V(1)); }

   private:
    DIMWISE_INLINE static State of(const V& weight, const V& high, const V& low, const V& steps) {
      State state;
      state.best[Parts - 1] = low, state.best[0] = high;
      state.weight = weight, state.steps = steps, state.age = V(0);
      return state;
    }
  };
};
using FirstHighest = FirstHighestOf<1>;

}  // namespace dimwise::DIMWISE_TARGET
