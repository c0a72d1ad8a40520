// The CPU's gradient of a variance or deviation of expanding or ewm, over the whole range of
// float64. It has the arithmetic of the passes in stats/spec.h, but takes both passes of both terms
// while a tile is in L1. See cpu/scan/rescan.h for the members.
#pragma once

#include "cpu/scan/rescan.h"
#include "ops/moving/ewm.h"

namespace dimwise::DIMWISE_TARGET {

// The state of an expanding statistic is its own cursor.
template <class S>
struct ExpandingSummary : SummaryAccumulator<S, double, false> {
  template <class V>
  DIMWISE_INLINE StateOf<S, V> resume(const StateOf<S, V>& before) const {
    return before;
  }
  template <class V>
  DIMWISE_INLINE void step(StateOf<S, V>& cursor, const V& x) const {
    this->add(cursor, x);
  }
};

template <bool Decays>
struct WideSpreadGradient {
  using Policy = std::conditional_t<Decays, ScaledFor<double>, CompensatedFor<double>>;
  using Moments = MomentsOf<Policy, 2, 1, Decays>;
  static constexpr StatisticSpec kLinear{.statistic = Statistic::Var, .term = {1}};

  std::conditional_t<Decays, EwmAccumulator<Moments, double>, ExpandingSummary<Moments>> forward;

  // A result's derivative by x, times its gradient, is  w (slope (x - centre) + constant).
  template <class V>
  struct Note {
    V slope, centre, constant, x;
    StepWeights<V> weights;
  };
  template <class V>
  struct Carried {
    StateOf<PowerTerms<Policy, 1>, V> linear;
    V constant;  // This only makes up for roundings, so it needs no compensation itself.
    V kept;      // the product of the steps' factors

    DIMWISE_INLINE void decay_by(const V& factor) {
      linear.decay_by(factor);
      constant = zero_if(is_zero(factor), constant * factor), kept = flushed(kept * factor);
    }
  };

  template <class V, class Cursor>
  DIMWISE_INLINE void note(Note<V>& to, Cursor& cursor, const V& x, const V& grad) const {
    const auto of = [&](const auto& moments, const V& count) {
      const MaskOf<V> is_defined = count >= V(forward.spec.min_periods);
      StatisticSpec spec = forward.spec;
      spec.term = {1};
      const auto linear = moments.slope(spec);
      spec.term = {0};
      const auto constant = moments.slope(spec);
      to.slope = linear.template output<0>(is_defined, grad);
      to.centre = linear.template output<1>(is_defined, grad);
      to.constant = constant.template output<0>(is_defined, grad), to.x = x;
    };
    if constexpr (Decays) {
      to.weights = forward.step(cursor, x), of(cursor.all, cursor.count);
    } else {
      forward.step(cursor, x), of(cursor, cursor.weight);
    }
  }

  template <class V>
  DIMWISE_INLINE Carried<V> none() const {
    return {StateOf<PowerTerms<Policy, 1>, V>::empty(), V(0), V(1)};
  }
  template <class V>
  DIMWISE_INLINE V go_back(Carried<V>& carried, const Note<V>& note) const {
    carried.linear.add(kLinear, note.slope, note.centre);
    carried.constant = carried.constant + note.constant;
    const V sum = carried.linear.at(kLinear, note.x) + carried.constant;
    if constexpr (Decays) {
      carried.decay_by(note.weights.earlier);
      return keep_if(note.weights.own > V(0), note.weights.own * sum);
    }
    return keep_if(is_number(note.x), sum);
  }

  void merge(Carried<double>& carried, const Carried<double>& earlier) const {
    if constexpr (Decays) carried.decay_by(earlier.kept);
    carried.linear.merge(earlier.linear), carried.constant += earlier.constant;
  }
};

}  // namespace dimwise::DIMWISE_TARGET
