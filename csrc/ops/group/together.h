// The accumulator that gives several of a group's mean, var, std, min and max from one pass.
#pragma once

#include "core/group.h"
#include "ops/group/accumulator.h"

namespace dimwise::DIMWISE_TARGET {

// `A` is a group's accumulator of a variance. This keeps the extremes beside its state.
template <class A>
struct MomentsAndExtremes {
  using Inputs = typename A::Inputs;
  using Lane = double;
  static constexpr bool kOrdered = false, kIsLengthy = true;

  template <class V>
  struct State {
    StateOf<A, V> moments;
    V least, greatest;

    // min() and max() pass over a NaN in their first argument.
    DIMWISE_INLINE void widen(const V& low, const V& high) {
      least = min(low, least), greatest = max(high, greatest);
    }
  };

  A variance;
  int count = 0;
  uint64_t wanted =
      0;  // A byte for the statistic of each layer, since a GPU cannot index an array.

  MomentsAndExtremes(const A& variance, std::span<const Statistic> statistics)
      : variance(variance) {
    for (const Statistic each : statistics) wanted |= uint64_t(each) << 8 * count++;
  }

  template <class V>
  DIMWISE_INLINE State<V> empty() const {
    return {variance.template empty<V>(), V(kInfinity), V(-kInfinity)};
  }
  template <class V>
  DIMWISE_INLINE void add(State<V>& state, const V& x) const {
    variance.add(state.moments, x), state.widen(x, x);
  }
  template <class V>
  DIMWISE_INLINE void add_briefly(State<V>& state, const V& x) const {
    variance.add_briefly(state.moments, x), state.widen(x, x);
  }
  template <class V>
    requires(!kOnGpu)
  void tally(State<V>& state, const V& x) const {
    store_apart(state.least, min(x, state.least));
    store_apart(state.greatest, max(x, state.greatest));
    DIMWISE_TARGET::tally(variance, state.moments, x);
  }
  template <class V, class Block>
    requires AddsRows<A, StateOf<A, V>, Block>
  DIMWISE_INLINE void add_rows(State<V>& state, const Block& block) const {
    variance.add_rows(state.moments, block);
    V least[] = {state.least, state.least}, greatest[] = {state.greatest, state.greatest};
    block.for_each([&](int chain, int i) {
      least[chain] = min(block(i), least[chain]), greatest[chain] = max(block(i), greatest[chain]);
    });
    state.least = min(least[0], least[1]), state.greatest = max(greatest[0], greatest[1]);
  }
  template <class V>
  DIMWISE_INLINE void merge(State<V>& state, const State<V>& later) const {
    variance.merge(state.moments, later.moments), state.widen(later.least, later.greatest);
  }

  DIMWISE_INLINE int layers() const { return count; }
  template <class V>
  DIMWISE_INLINE V result(const State<V>& state, int layer, const V& given) const {
    const auto statistic = Statistic(wanted >> 8 * layer & 0xff);
    if (statistic == Statistic::Var || statistic == Statistic::Std) {
      A own = variance;
      own.spec.statistic = statistic;
      return own.result(state.moments, 0, given);
    }
    const auto& [moments, least, greatest] = state;
    // An infinity spoils the moments, but then the extremes give the mean.
    const V mean = select(is_finite(least) & is_finite(greatest),
                          clamp(moments.mean(), least, greatest), least + greatest);
    const V value = statistic == Statistic::Mean  ? mean
                    : statistic == Statistic::Min ? least
                                                  : greatest;
    return select(moments.weight > V(0), value,
                  select(is_zero(moments.weight), V(variance.filler), V(kNan)));
  }
};

}  // namespace dimwise::DIMWISE_TARGET
