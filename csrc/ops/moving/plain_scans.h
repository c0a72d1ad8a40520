// The accumulators of the common statistics of expanding and ewm that have a plain path
// (core/plain_scan.h). Most are for float32 and narrower elements, and for gradients.
//
// ExpandingMoments and EwmMoments each say how a step weighs the values, through the same members:
//
//   Cursor::moments     the ScanMoments of the values so far
//   step(cursor, x)     takes any element, and returns the step's weights
//   plain_factor()      what a plain step multiplies the earlier weights by. Its own weight is 1
//   has_result(cursor)  whether the result is defined
//   fading(cursor)      a further factor of the result
//   kUnit               the unit of gain() after a step that is not plain
#pragma once

#include <bit>

#include "ops/moving/ewm.h"
#include "ops/moving/scan_moments.h"
#include "simd/convert.h"

namespace dimwise::DIMWISE_TARGET {

template <class T, int Order>
struct MomentScan {
  using Inputs = Types<T>;
  using Outputs = Types<T>;
  using Lane = double;
  static constexpr bool kOrdered = true;
  static constexpr int kOrder = Order;

  StatisticSpec spec;

 protected:
  // Plain steps need not count, if the line already has enough values. After an infinity a variance
  // is NaN, and only a general step keeps that out of a gradient.
  template <class V, class Moments>
  DIMWISE_INLINE MaskOf<V> has_settled(const V& count, const Moments& moments) const {
    const MaskOf<V> has_enough = count >= V(max(spec.min_periods, 1.));
    if constexpr (Order == 2) return has_enough & is_finite(moments.squares);
    return has_enough;
  }
};

// Here the weight is the count, and is -inf after a NaN that is not skipped.
template <class T, int Order>
struct ExpandingMoments : MomentScan<T, Order> {
  using MomentScan<T, Order>::spec;
  static constexpr bool kDecays = false;
  static constexpr double kUnit = 1;

  template <class V>
  struct State {
    ScanMoments<V, Order> moments;
  };

  template <class V>
  DIMWISE_INLINE State<V> empty() const {
    return {};
  }
  template <class V>
  DIMWISE_INLINE void add(State<V>& state, const V& x) const {
    step(state, x);
  }
  template <class V, class Elements>
  DIMWISE_INLINE State<V> plain_total(int count, const Elements& x) const {
    State<V> state = empty<V>();
    state.moments.weight = V(count);
    if constexpr (Order == 2) state.moments.divisor = V(count * (count - spec.correction));
    state.moments.take_values(count, x, V(1));
    return state;
  }
  template <class V>
  DIMWISE_INLINE void merge(State<V>& state, const State<V>& later) const {
    state.moments.append(V(1), later.moments);
  }

  template <class V>
  DIMWISE_INLINE State<V> resume(const State<V>& before) const {
    return before;
  }
  template <class V>
  DIMWISE_INLINE StepWeights<V> step(State<V>& cursor, const V& x) const {
    const Sample<V, 1> sample = sample_of(spec, x);
    cursor.moments.add(spec, V(1), sample.weight,
                       select(sample.is_present, x, cursor.moments.neutral()));
    return {V(1), sample.weight};
  }
  template <class V>
  DIMWISE_INLINE MaskOf<V> is_plain(const State<V>& cursor) const {
    return this->has_settled(cursor.moments.weight, cursor.moments);
  }
  DIMWISE_INLINE double plain_factor() const { return 1; }
  template <class V>
  DIMWISE_INLINE MaskOf<V> has_result(const State<V>& cursor) const {
    const MaskOf<V> has_enough = cursor.moments.weight >= V(spec.min_periods);
    if (spec.statistic == Statistic::Sum) return has_enough;
    return has_enough & (cursor.moments.weight > V(0));
  }
  template <class V>
  DIMWISE_INLINE V fading(const State<V>& /*cursor*/) const {
    return V(1);
  }
};

// Whether no weight is 0, and each value has enough of the total for scan_moments.h.
inline bool is_moderate(const Decay& decay) {
  return decay.alpha < 1 && decay.alpha * kMostNarrowWeight >= 1;
}

// ewm.h describes the weights, and `pending`. Here they are scaled so that a value that follows
// another weighs 1, with or without `adjust`. Without, their total is then always 1 / alpha. So a
// value after a gap that decays the earlier ones by g weighs 1 / (g + alpha), and the first value
// of a line is that with g = 0. The decay must be moderate.
template <class T, int Order>
struct EwmMoments : MomentScan<T, Order> {
  using MomentScan<T, Order>::spec;
  static constexpr bool kDecays = true;
  static constexpr double kUnit = kUnitAfterAGap;

  template <class V>
  struct Cursor {
    V count, pending;
    ScanMoments<V, Order> moments;
  };
  // A state cannot know the gap before its first value, so it weighs that value as if there were
  // none. merge() and resume() correct the weight where they find one.
  template <class V>
  struct State {
    Cursor<V> end;
    V lead, kept;  // The decay up to the first value, and from there to the last.
    V first;
  };

  Decay decay;

  template <class V>
  DIMWISE_INLINE State<V> empty() const {
    return {{V(0), V(1), {}}, V(1), V(1), V(0)};
  }
  template <class V>
  DIMWISE_INLINE void add(State<V>& state, const V& x) const {
    const MaskOf<V> is_empty = is_zero(state.end.count);
    state.lead = select(is_empty, state.end.pending * V(plain_factor()), state.lead);
    state.first = select(is_empty, keep_if(is_number(x), x), state.first);
    const V factor = advance(state.end, x, V(plain_factor())).earlier;
    state.kept = select(is_empty, V(1), product(state.kept, factor));
  }
  template <class V, class Elements>
  DIMWISE_INLINE State<V> plain_total(int count, const Elements& x) const {
    // The weights depend only on the count. They are built from its highest bit down, by doubling.
    const V factor(plain_factor());
    ScanMoments<V, Order> moments{};
    V kept(1);
    DIMWISE_NO_UNROLL
    for (int bit = int(std::bit_floor(unsigned(count - 1))); bit > 0; bit >>= 1) {
      moments.append(kept, ScanMoments<V, Order>(moments)), kept = kept * kept;
      if ((count - 1) & bit) moments.add(spec, factor, V(1), V(0)), kept = kept * factor;
    }
    moments.add(spec, factor, V(1), V(0));
    moments.take_values(count, x, factor);
    return {{V(count), V(1), moments}, factor, product(kept, V(1)), x(0)};
  }
  template <class V>
  DIMWISE_INLINE void merge(State<V>& state, State<V> later) const {
    const MaskOf<V> is_empty = is_zero(state.end.count), adds_none = is_zero(later.end.count);
    const V gap = max(state.end.pending * select(adds_none, later.end.pending, later.lead),
                      V(decay.min_decay));
    V factor = gap;
    if (!decay.adjusts) {
      const V own = select(MaskOf<V>(is_empty | adds_none), V(plain_factor()), gap);
      if (any(own != V(plain_factor()))) factor = factor * correct_first_weight(later, own);
    }
    factor = select(adds_none, V(1), product(factor, later.kept));
    state.end.moments.append(factor, later.end.moments);
    state.end.count = state.end.count + later.end.count;
    state.end.pending = select(adds_none, gap, later.end.pending);
    state.lead = select(is_empty, gap, state.lead);
    state.kept = select(is_empty, later.kept, product(state.kept, factor));
    state.first = select(is_empty, later.first, state.first);
  }

  template <class V>
  DIMWISE_INLINE Cursor<V> resume(State<V> before) const {
    if (!decay.adjusts)
      correct_first_weight(before, keep_if(is_zero(before.end.count), V(plain_factor())));
    return before.end;
  }
  template <class V>
  DIMWISE_INLINE StepWeights<V> step(Cursor<V>& cursor, const V& x) const {
    return advance(cursor, x, V(0));
  }
  // A correction of at most 1 keeps the divisor positive from the second value on.
  template <class V>
  DIMWISE_INLINE MaskOf<V> is_plain(const Cursor<V>& cursor) const {
    const V count = Order < 2 || spec.correction <= 1 ? cursor.count : V(0);
    return this->has_settled(count, cursor.moments) & (cursor.pending == V(1));
  }
  DIMWISE_INLINE double plain_factor() const { return 1 - decay.alpha; }
  template <class V>
  DIMWISE_INLINE MaskOf<V> has_result(const Cursor<V>& cursor) const {
    const MaskOf<V> has_enough = cursor.count >= V(spec.min_periods);
    if constexpr (Order == 2) return has_enough & (cursor.moments.divisor > V(0));
    return has_enough;
  }
  // A sum keeps decaying through a run of NaN. The others are ratios of weights, and hold.
  template <class V>
  DIMWISE_INLINE V fading(const Cursor<V>& cursor) const {
    return Order < 2 && spec.statistic == Statistic::Sum ? cursor.pending : V(1);
  }

 protected:
  // A product of decays. For a sum it stays above 0, so that an infinite sum stays infinite.
  template <class V>
  DIMWISE_INLINE static V product(const V& a, const V& b) {
    return Order == 1 ? mul_add(a, b, V(0x1p-1000)) : a * b;
  }

 private:
  // Without `adjust`, this is the weight of a value that follows a decay of `gap`.
  template <class V>
  DIMWISE_INLINE V weight_after(const V& gap) const {
    return select(gap == V(plain_factor()), V(1), refined_reciprocal(gap + V(decay.alpha)));
  }
  // Gives the state's first value that weight, and returns it.
  template <class V>
  DIMWISE_INLINE V correct_first_weight(State<V>& state, const V& gap) const {
    const V own = weight_after(gap);
    state.end.moments.reweigh(spec, state.first, state.kept,
                              state.kept * own * (V(plain_factor()) - gap));
    return own;
  }

  // Takes a step. If it brings the first value, that is taken to follow a decay of `first_gap`.
  template <class V>
  DIMWISE_INLINE StepWeights<V> advance(Cursor<V>& cursor, const V& x, const V& first_gap) const {
    const Sample<V, 1> sample = sample_of(spec, x);
    const V decayed = max(cursor.pending * V(plain_factor()), V(decay.min_decay));
    cursor.pending = decay.ignores_nan ? V(1) : select(sample.is_present, V(1), decayed);
    StepWeights<V> weights{decayed, V(1)};
    if (!decay.adjusts) {
      const V gap = select(is_zero(cursor.count), first_gap, decayed);
      weights.own = weight_after(gap), weights.earlier = gap * weights.own;
    }
    weights = {select(sample.is_present, weights.earlier, V(1)),
               keep_if(sample.is_present, weights.own)};
    cursor.count = cursor.count + sample.weight;
    cursor.moments.add(spec, weights.earlier, weights.own,
                       select(sample.is_present, x, cursor.moments.neutral()));
    return weights;
  }
};

// Adds the results to ExpandingMoments or EwmMoments.
template <class Scan>
struct MomentResults : Scan {
  template <int, class V, class Cursor>
  DIMWISE_INLINE V read(const Cursor& cursor) const {
    return select(this->has_result(cursor),
                  cursor.moments.value(this->spec, Scan::kUnit) * this->fading(cursor), V(kNan));
  }
  template <class V, class Cursor>
  DIMWISE_INLINE V step_plainly(Cursor& cursor, const V& x) const {
    cursor.moments.add(this->spec, V(this->plain_factor()), V(1), x);
    return cursor.moments.value(this->spec, 1);
  }

  // The total weight of an ewm reaches its limit, as float64 holds it, after some 36 / alpha steps.
  template <class Cursor>
    requires(Scan::kDecays && Scan::kOrder == 1)
  DIMWISE_INLINE auto is_steady(const Cursor& cursor) const {
    auto next = cursor.moments;
    using V = decltype(next.weight);
    next.add(this->spec, V(this->plain_factor()), V(1), V(0));
    return next.weight == cursor.moments.weight;
  }
  template <class Cursor>
  DIMWISE_INLINE auto steady_step(Cursor& cursor) const {
    auto& sum = cursor.moments.sum;
    using V = std::decay_t<decltype(sum)>;
    return [&sum, factor = V(this->plain_factor()), gain = cursor.moments.gain(this->spec, 1)](
               const V& x) { return (sum = mul_add(sum, factor, x)) * gain; };
  }
};

// Gives a float64 ewm a plain path. There every step has the same weights.
template <class S>
struct PlainEwm : EwmAccumulator<S, double> {
  using Base = EwmAccumulator<S, double>;

  // These are the weights that Base gives a value which follows another.
  double share = this->decay.adjusts ? 1 : 1 / ((1 - this->decay.alpha) + this->decay.alpha);
  double earlier = (1 - this->decay.alpha) * share;
  double own = this->decay.adjusts ? 1 : this->decay.alpha * share;

  template <class V, class Elements>
  DIMWISE_INLINE StateOf<Base, V> plain_total(int count, const Elements& x) const {
    StateOf<Base, V> state = this->template empty<V>();
    state.count = V(count), state.first[0] = x(0), state.lead = V(1 - this->decay.alpha);
    for (int i = 1; i < count; ++i) add_plainly(state.rest, x(i));
    state.kept = V(flushed(std::pow(earlier, double(count - 1))));
    return state;
  }
  template <class V>
  DIMWISE_INLINE MaskOf<V> is_plain(const typename Base::template Cursor<V>& cursor) const {
    return this->has_enough(cursor) & (cursor.pending == V(1));
  }
  template <class V>
  DIMWISE_INLINE V step_plainly(typename Base::template Cursor<V>& cursor, const V& x) const {
    add_plainly(cursor.all, x);
    return cursor.all.value(this->spec);
  }

 private:
  template <class V>
  DIMWISE_INLINE void add_plainly(typename Base::template Summary<V>& summary, const V& x) const {
    this->clear_if_weights_are_zero(summary, V(earlier));
    summary.decay_by(V(earlier));
    summary.add_weighted({{x}, V(0) == V(0), V(own)});
  }
};

// The running minimum or maximum, whose steps compare elements in their own type.
template <class T>
struct ExpandingExtreme : StatisticOf<Maximum, T, false> {
  template <class V>
  using State = Maximum::State<V>;
  template <class V>
  struct Cursor {
    V weight;
    Like<V, T> best;  // negated for a minimum, as in the state
  };

  template <class V, class Elements>
  DIMWISE_INLINE State<V> plain_total(int count, const Elements& x) const {
    Cursor<V> cursor = resume(State<V>::empty());
    for_each_step(count, [&](int i) { step_plainly(cursor, x(i)); });
    return {V(count), convert<V>(cursor.best)};
  }

  template <class V>
  DIMWISE_INLINE Cursor<V> resume(const State<V>& before) const {
    return {before.weight, convert<Like<V, T>>(before.best)};
  }
  template <class V>
  DIMWISE_INLINE void step(Cursor<V>& cursor, const V& x) const {
    cursor.weight = cursor.weight + sample_of(this->spec, x).weight;
    step_plainly(cursor, x);  // Its max() ignores a NaN.
  }
  template <int, class V>
  DIMWISE_INLINE V read(const Cursor<V>& cursor) const {
    return convert<V>(select(is_plain(cursor), cursor.best * sign(), Like<V, T>(kNan)));
  }
  template <class V>
  DIMWISE_INLINE MaskOf<V> is_plain(const Cursor<V>& cursor) const {
    return cursor.weight >= V(max(this->spec.min_periods, 1.));
  }
  template <class V>
  DIMWISE_INLINE V step_plainly(Cursor<V>& cursor, const V& x) const {
    cursor.best = max(convert<Like<V, T>>(x) * sign(), cursor.best);
    return convert<V>(cursor.best * sign());
  }

  DIMWISE_INLINE T sign() const { return T(sign_for(this->spec)); }
};

}  // namespace dimwise::DIMWISE_TARGET
