// The summaries behind min, max, argmin and argmax: they take samples and give the largest, or its
// index. A minimum is the maximum of the negated samples. Because of kIsExtreme, SummaryAccumulator
// multiplies each sample by sign_for() on the way in, and value() undoes that on the way out. It
// also leaves a missing sample as NaN, where other summaries get 0, which could win a maximum.
#pragma once

#include "stats/summary.h"

namespace dimwise::DIMWISE_TARGET {

DIMWISE_INLINE double sign_for(const StatisticSpec& spec) {
  return spec.statistic == Statistic::Min || spec.statistic == Statistic::ArgMin ? -1 : 1;
}

// The maximum alone. It is cheaper than IndexedMaximum, and takes its samples in any order.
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
// significant first. Only 64-bit integers need two, since one float64 would round them into ties.
//
// The position is kept as an age, counted back from the state's last step. So a state need not know
// where in the line it lies, and a merge only adds the later state's length.
template <int Parts>
struct IndexedMaximumOf {
  static constexpr int kInputs = Parts;
  static constexpr bool kOrdered = true, kIsExtreme = true;

  template <class V>
  struct State {
    V weight, best[Parts];
    V steps;  // the number of steps that the state covers, including missing ones
    V age;    // the number of those steps that come after the best

    DIMWISE_INLINE static State empty() { return of(V(0), V(kNan), V(kNan), V(0)); }
    DIMWISE_INLINE void add(const Sample<V, Parts>& sample) {
      merge(of(sample.weight, sample.x[0], sample.x[Parts - 1], V(1)));
    }
    DIMWISE_INLINE void merge(const State& later) {
      // The later state wins only if it is strictly larger, so a tie goes to the first position. A
      // best of NaN means that no sample was present, and loses to anything.
      MaskOf<V> wins = (later.best[0] > best[0]) | is_nan(best[0]);
      if constexpr (Parts == 2) {
        wins = wins | ((later.best[0] == best[0]) & (later.best[1] > best[1]));
        best[1] = select(wins, later.best[1], best[1]);
      }
      best[0] = select(wins, later.best[0], best[0]);
      age = select(wins, later.age, age + later.steps);
      weight = weight + later.weight, steps = steps + later.steps;
    }
    // Returns the extreme, or in Pass::Indices its index, counted from the state's first step.
    DIMWISE_INLINE V value(const StatisticSpec& spec) const {
      if (spec.pass != Pass::Indices) return best[0] * V(sign_for(spec));
      return select(weight > V(0), steps - V(1) - age, V(-1));
    }
    // The derivative of an extreme is 1 by the element that it picks, so it needs no centre.
    DIMWISE_INLINE Slope<V> slope(const StatisticSpec& /*spec*/) const {
      return {keep_if(weight > V(0), V(1)), V(0)};
    }
    // Returns 1 if the best comes before the state's last step, and otherwise 0. In a scan, 1 means
    // that this result picks the same element as the previous result, so its gradient is carried
    // back.
    DIMWISE_INLINE V keeps_earlier_pick(const StatisticSpec& /*spec*/) const {
      return keep_if(age > V(0), V(1));
    }

   private:
    // Returns a state of one step or none. With one part, `high` overwrites `low`.
    DIMWISE_INLINE static State of(const V& weight, const V& high, const V& low, const V& steps) {
      State state;
      state.best[Parts - 1] = low, state.best[0] = high;
      state.weight = weight, state.steps = steps, state.age = V(0);
      return state;
    }
  };
};
using IndexedMaximum = IndexedMaximumOf<1>;

// Tells each extent which of these summaries to run. states.h describes the members.
struct ExtremeKind {
  static constexpr StateKind kState = StateKind::Extreme;

  // Indices and gradients need the position of the extreme. The results of an expanding float64
  // extreme do not, but they share the kernel of its index, which shortens the build.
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

  // Returns each group's state, on whole tensors. at_peak() picks the first extreme element of x,
  // so that it alone has a derivative. The state holds a minimum negated, as value() expects.
  template <class V>
  static auto of_groups(const auto& groups, const StatisticSpec& spec, const V& x, const V& /*y*/) {
    const double sign = sign_for(spec);
    return Maximum::State<V>{groups.total(sample_of(spec, x).weight),
                             groups.at_peak(sign < 0 ? -x : x, x) * V(sign)};
  }
};

}  // namespace dimwise::DIMWISE_TARGET
