// The summaries behind first and last: they take samples in order, and give the earliest or the
// latest one that is present, or where it is. One state holds both ends, so that the two statistics
// share their kernels. NaN stands for an end that has not been found.
#pragma once

#include "stats/summary.h"

namespace dimwise::DIMWISE_TARGET {

template <class V>
struct BothEnds {
  V first, last;

  DIMWISE_INLINE static BothEnds none() { return {V(kNan), V(kNan)}; }
  DIMWISE_INLINE static BothEnds of(const MaskOf<V>& is_present, const V& x) {
    const V own = select(is_present, x, V(kNan));
    return {own, own};
  }
  DIMWISE_INLINE void append(const BothEnds& later) {
    first = select(is_nan(first), later.first, first);
    last = select(is_nan(later.last), last, later.last);
  }
  DIMWISE_INLINE V wanted(const StatisticSpec& spec) const {
    return spec.statistic == Statistic::First ? first : last;
  }
};

struct EndValues {
  static constexpr int kInputs = 1;
  static constexpr bool kOrdered = true;

  template <class V>
  struct State {
    V weight;
    BothEnds<V> values;

    DIMWISE_INLINE static State empty() { return {V(0), BothEnds<V>::none()}; }
    DIMWISE_INLINE void add(const Sample<V, 1>& sample) {
      merge({sample.weight, BothEnds<V>::of(sample.is_present, sample.x[0])});
    }
    DIMWISE_INLINE void merge(const State& later) {
      weight = weight + later.weight, values.append(later.values);
    }
    DIMWISE_INLINE V value(const StatisticSpec& spec) const { return values.wanted(spec); }
  };
};

// The indices of the ends, counted from the state's first step. Only a gradient needs them.
struct EndIndices {
  static constexpr int kInputs = 1;
  static constexpr bool kOrdered = true;

  template <class V>
  struct State {
    V weight, steps;  // `steps` counts the missing ones too.
    BothEnds<V> indices;

    DIMWISE_INLINE static State empty() { return {V(0), V(0), BothEnds<V>::none()}; }
    DIMWISE_INLINE void add(const Sample<V, 1>& sample) {
      merge({sample.weight, V(1), BothEnds<V>::of(sample.is_present, V(0))});
    }
    DIMWISE_INLINE void merge(const State& later) {
      indices.append({later.indices.first + steps, later.indices.last + steps});
      weight = weight + later.weight, steps = steps + later.steps;
    }
    DIMWISE_INLINE V value(const StatisticSpec& spec) const {
      return select(weight > V(0), indices.wanted(spec), V(-1));
    }
    DIMWISE_INLINE Slope<V> slope(const StatisticSpec& /*spec*/) const {
      return {keep_if(weight > V(0), V(1)), V(0)};
    }
    DIMWISE_INLINE V keeps_earlier_pick(const StatisticSpec& spec) const {
      return keep_if(indices.wanted(spec) < steps - V(1), V(1));
    }
  };
};

// An end of a group, which is exact for integers. The group engines deliver steps in any order, so
// the element of the lowest rank wins. The rank is the step, negated for the last.
template <class T>
struct GroupEnd {
  using Inputs = Types<T>;
  using Lane = std::conditional_t<is_real<T>, double, int64_t>;
  static constexpr bool kOrdered = false, kReadsSteps = true;
  static constexpr auto kNoStep = Lane(int64_t{1} << 62);

  template <class V>
  struct State {
    V value, rank;
  };

  StatisticSpec spec;
  Lane filler;

  template <class V>
  DIMWISE_INLINE State<V> empty() const {
    return {V(filler), V(kNoStep)};
  }
  // A NaN that is skipped loses to every element, and one that is not beats them all.
  template <class V>
  DIMWISE_INLINE void add(State<V>& state, const V& x, const V& step) const {
    const V of_nan(spec.skips_nan ? kNoStep : -kNoStep);
    merge(state, State<V>{x, select(is_nan(x), of_nan, ranked(step))});
  }
  template <class V>
  DIMWISE_INLINE void merge(State<V>& state, const State<V>& rival) const {
    state = select_state<V>(rival.rank < state.rank, rival, state);
  }

  // With Pass::Slopes, the two layers are the parameters of GradientForm::OneElement.
  DIMWISE_INLINE int layers() const { return spec.pass == Pass::Slopes ? 2 : 1; }
  template <class V>
  DIMWISE_INLINE V result(const State<V>& state, int layer, const V& grad) const {
    if (spec.pass != Pass::Slopes) return state.value;
    return layer == 0 ? grad : ranked(state.rank);
  }

 private:
  // This turns a step into its rank, and a rank back into its step.
  template <class V>
  DIMWISE_INLINE V ranked(const V& step) const {
    return spec.statistic == Statistic::First ? step : -step;
  }
};

struct EndsKind {
  static constexpr StateKind kState = StateKind::Ends;

  template <ExtentKind, Pass P, class T>
  static void with_summary(const StatisticSpec& /*spec*/, const auto& f) {
    if constexpr (P == Pass::Results) {
      f.template operator()<EndValues, T>();
    } else {
      f.template operator()<EndIndices, double>();
    }
  }

  template <class, bool>
  using WholeTensor = EndValues;

  template <class V>
  static auto of_groups(const auto& groups, const StatisticSpec& spec, const V& x, const V& /*y*/) {
    const auto sample = sample_of(spec, x);
    const V steps = groups.steps(x), key = spec.statistic == Statistic::First ? -steps : steps;
    const V end = groups.at_peak(select(sample.is_present, key, V(kNan)), x);
    return EndValues::State<V>{groups.total(sample.weight), {end, end}};
  }
};

void with_group_accumulator(EndsKind /*tag*/, const auto& call, const auto& start) {
  with_wide_type(Types<float, double, int64_t>{}, call.spec.dtype, [&]<class T>() {
    start(GroupEnd<T>{call.spec, call.filler.template as<typename GroupEnd<T>::Lane>()});
  });
}

}  // namespace dimwise::DIMWISE_TARGET
