// Turns a summary (stats/summary.h) into the accumulators of ewm: they read elements, and give each
// step's result, the terms of its gradient, or the gradient itself.
//
// Each step multiplies the earlier weights by 1 - alpha. With `adjust` a new value weighs 1.
// Without, it weighs alpha, and the weights are then divided by their total.
//
// The factor is applied only when a value arrives; until then it builds up in `pending`. So a
// result holds through a run of NaN of any length, and a variance after one still knows the ratio
// of its weights.
#pragma once

#include "ops/moving/accumulator.h"
#include "ops/moving/gradient.h"

namespace dimwise::DIMWISE_TARGET {

// Flushes a product of factors to 0 long before it would be subnormal, and slow.
template <class V>
DIMWISE_INLINE V flushed(const V& factor) {
  return keep_if(factor > V(0x1p-1000), factor);
}

// What a step multiplies the earlier weights by, and the weight of its own value.
template <class V>
struct StepWeights {
  V earlier, own;

  // Without `adjust` the two add up to 1, so one number can carry both to the backward pass. It is
  // the smaller, since 1 less the larger could round to 0, and is negated if it is `own`.
  DIMWISE_INLINE V packed(bool adjusts) const {
    return adjusts ? earlier : select(MaskOf<V>((V(0) < own) & (own < earlier)), -own, earlier);
  }
  DIMWISE_INLINE static StepWeights unpacked(const V& packed, bool adjusts) {
    if (adjusts) return {packed, V(1)};
    const MaskOf<V> is_own = packed < V(0);
    return {select(is_own, V(1) + packed, packed), select(is_own, -packed, V(1) - packed)};
  }
};

template <class S, class T>
struct EwmAccumulator {
  using Inputs = InputsOf<S, T>;
  using Outputs = Types<T>;
  using Lane = double;
  static constexpr bool kOrdered = true, kIsLengthy = !HasNoCentre<S>;
  static constexpr int kInputs = S::kInputs;
  template <class V>
  using Summary = typename S::template State<V>;

  // Without `adjust`, the weight of a state's first value depends on the run of NaN before it, part
  // of which lies in the state before. So that value is held apart from the rest.
  template <class V>
  struct State {
    V count, first[kInputs];
    V lead, kept;  // The decay up to the first value, and from there to the last.
    Summary<V> rest;
    V pending;
  };
  template <class V>
  struct Cursor {
    V count;
    Summary<V> all;
    V pending;
  };

  StatisticSpec spec;
  Decay decay;

  template <class V>
  DIMWISE_INLINE State<V> empty() const {
    State<V> state;
    state.count = V(0), state.lead = state.kept = state.pending = V(1);
    DIMWISE_UNROLL
    for (int k = 0; k < kInputs; ++k) state.first[k] = V(0);
    state.rest = Summary<V>::empty();
    return state;
  }

  template <class V, class... More>
    requires(1 + sizeof...(More) == kInputs)
  DIMWISE_INLINE void add(State<V>& state, const V& x, const More&... more) const {
    Sample<V, kInputs> sample = sample_of(spec, x, more...);
    const V decayed = advance_pending(state.pending, sample.is_present);
    const MaskOf<V> is_empty = is_zero(state.count);
    state.count = state.count + sample.weight;
    if (any(is_empty)) {
      state.lead = select(is_empty, decayed, state.lead);
      sample.is_present = sample.is_present & (state.count != sample.weight);
      DIMWISE_UNROLL
      for (int k = 0; k < kInputs; ++k) {
        state.first[k] = select(is_empty, sample.x[k], state.first[k]);
        sample.x[k] = zero_if(is_empty, sample.x[k]);
      }
    }
    state.kept = flushed(state.kept * decay_and_add(state.rest, sample, decayed).earlier);
  }

  template <class V>
  DIMWISE_INLINE void merge(State<V>& state, const State<V>& later) const {
    State<V> both = state, only_later = later;
    only_later.lead = max(state.pending * later.lead, V(decay.min_decay));
    both.kept =
        flushed(state.kept * decay_and_add(both.rest, first_of(later), only_later.lead).earlier *
                later.kept);
    decay_far(both.rest, later.kept);
    both.rest.merge(later.rest);
    both.pending = later.pending;
    state.pending = max(state.pending * later.pending, V(decay.min_decay));
    const V count = state.count + later.count;
    state = select_state<V>(is_zero(later.count), state,
                            select_state<V>(is_zero(state.count), only_later, both));
    state.count = count;
  }

  template <class V>
  DIMWISE_INLINE Cursor<V> resume(const State<V>& before) const {
    Cursor<V> cursor{before.count, Summary<V>::empty(), before.pending};
    cursor.all.add_weighted(first_of(before));
    decay_far(cursor.all, before.kept);
    cursor.all.merge(before.rest);
    return cursor;
  }

  template <class V, class... More>
  DIMWISE_INLINE StepWeights<V> step(Cursor<V>& cursor, const V& x, const More&... more) const {
    const Sample<V, kInputs> sample = sample_of(spec, x, more...);
    V decayed = advance_pending(cursor.pending, sample.is_present);
    // The first value weighs 1.
    if (!decay.adjusts) decayed = zero_if(is_zero(cursor.count), decayed);
    cursor.count = cursor.count + sample.weight;
    return decay_and_add(cursor.all, sample, decayed);
  }

  template <int, class V>
  DIMWISE_INLINE V read(const Cursor<V>& cursor) const {
    return select(has_enough(cursor), in_gap(cursor, cursor.all.value(spec)), V(kNan));
  }

 protected:
  template <class V>
  DIMWISE_INLINE MaskOf<V> has_enough(const Cursor<V>& cursor) const {
    return cursor.count >= V(spec.min_periods);
  }
  // A sum keeps decaying through a run of NaN. The other statistics are ratios of weights, and
  // hold.
  template <class V>
  DIMWISE_INLINE V in_gap(const Cursor<V>& cursor, const V& value) const {
    return spec.statistic == Statistic::Sum ? value * cursor.pending : value;
  }
  // Only with an alpha of 1 is a weight truly 0, and an infinity forgotten.
  template <class V>
  DIMWISE_INLINE void clear_if_weights_are_zero(Summary<V>& summary, const V& factor) const {
    if (decay.alpha == 1) [[unlikely]]
      summary.clear(is_zero(factor));
  }

 private:
  template <class V>
  DIMWISE_INLINE static Sample<V, kInputs> first_of(const State<V>& state) {
    Sample<V, kInputs> sample;
    sample.is_present = state.count > V(0);
    sample.weight = keep_if(sample.is_present, V(1));
    DIMWISE_UNROLL
    for (int k = 0; k < kInputs; ++k) sample.x[k] = state.first[k];
    return sample;
  }

  // Returns the pending decay, this step's included, and resets it if a value is present.
  template <class V>
  DIMWISE_INLINE V advance_pending(V& pending, const MaskOf<V>& is_present) const {
    const V decayed = max(pending * V(1 - decay.alpha), V(decay.min_decay));
    pending = decay.ignores_nan ? V(1) : select(is_present, V(1), decayed);
    return decayed;
  }

  template <class V>
  DIMWISE_INLINE StepWeights<V> decay_and_add(Summary<V>& summary, Sample<V, kInputs> sample,
                                              V decayed) const {
    sample.weight = V(1);
    if (!decay.adjusts) {
      const V share = V(1) / (decayed + V(decay.alpha));
      decayed = decayed * share, sample.weight = V(decay.alpha) * share;
    }
    sample.weight = keep_if(sample.is_present, sample.weight);
    decayed = select(sample.is_present, decayed, V(1));
    clear_if_weights_are_zero(summary, decayed);
    summary.decay_by(decayed);
    summary.add_weighted(sample);
    return {decayed, sample.weight};
  }

  template <class V>
  DIMWISE_INLINE void decay_far(Summary<V>& summary, const V& factor) const {
    clear_if_weights_are_zero(summary, factor);
    summary.decay_far(factor);
  }
};

// Pass::Slopes. In the place of a centre, a sum or mean gives its packed StepWeights.
template <class S, class Grad>
struct EwmSlopes : EwmAccumulator<S, double> {
  using Base = EwmAccumulator<S, double>;
  using Outputs = Types<double, double>;
  using StepInput = Grad;
  static constexpr bool kIsLengthy = true;

  template <class V>
  struct Cursor {
    typename Base::template Cursor<V> place;
    V weights, grad;
  };

  template <class V>
  DIMWISE_INLINE Cursor<V> resume(const StateOf<Base, V>& before) const {
    return {Base::resume(before), V(1), V(0)};
  }
  template <class V>
  DIMWISE_INLINE void step(Cursor<V>& cursor, const V& x, const V& grad) const {
    cursor.weights = Base::step(cursor.place, x).packed(this->decay.adjusts), cursor.grad = grad;
  }
  template <class V>
  DIMWISE_INLINE void step(Cursor<V>& cursor, const V& x, const V& y, const V& grad) const {
    cursor.weights = Base::step(cursor.place, x, y).packed(this->decay.adjusts), cursor.grad = grad;
  }
  template <int K, class V>
  DIMWISE_INLINE V read(const Cursor<V>& cursor) const {
    if (K == 1 && HasNoCentre<S>) return cursor.weights;
    auto term = cursor.place.all.slope(this->spec);
    term.slope = this->in_gap(cursor.place, term.slope);
    return term.template output<K>(this->has_enough(cursor.place), cursor.grad);
  }
};

// Pass::Gradient, which runs backwards. Its third input is a step's packed StepWeights. An
// element's weight in a later result is its own weight times the decay of each step in between, so
// the sum of the later results' terms decays by the same factors on its way back.
template <class Terms>
struct EwmGradient {
  using Inputs = Types<double, double, double>;
  using Outputs = Types<double>;
  using StepInput = double;
  using Lane = double;
  static constexpr bool kOrdered = true, kIsLengthy = true;
  template <class V>
  using Sums = typename Terms::template State<V>;

  template <class V>
  struct State {
    Sums<V> sums;
    V kept;
  };
  template <class V>
  struct Cursor {
    Sums<V> sums;
    V gradient;
  };

  StatisticSpec spec;
  bool adjusts;

  template <class V>
  DIMWISE_INLINE State<V> empty() const {
    return {Sums<V>::empty(), V(1)};
  }
  template <class V>
  DIMWISE_INLINE void add(State<V>& state, const V& slope, const V& centre,
                          const V& weights) const {
    const V decayed = StepWeights<V>::unpacked(weights, adjusts).earlier;
    state.sums.add(spec, slope, centre);
    state.sums.decay_by(decayed);
    state.kept = flushed(state.kept * decayed);
  }
  template <class V>
  DIMWISE_INLINE void merge(State<V>& state, const State<V>& later) const {
    state.sums.decay_by(later.kept);
    state.sums.merge(later.sums);
    state.kept = flushed(state.kept * later.kept);
  }

  template <class V>
  DIMWISE_INLINE Cursor<V> resume(const State<V>& before) const {
    return {before.sums, V(0)};
  }
  template <class V>
  DIMWISE_INLINE void step(Cursor<V>& cursor, const V& slope, const V& centre, const V& weights,
                           const V& x) const {
    const auto [decayed, weight] = StepWeights<V>::unpacked(weights, adjusts);
    cursor.sums.add(spec, slope, centre);
    cursor.gradient =
        keep_if(MaskOf<V>(is_number(x) & (weight > V(0))), weight * cursor.sums.at(spec, x));
    cursor.sums.decay_by(decayed);
  }
  template <int, class V>
  DIMWISE_INLINE V read(const Cursor<V>& cursor) const {
    return cursor.gradient;
  }
};

}  // namespace dimwise::DIMWISE_TARGET
