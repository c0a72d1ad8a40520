// Merges one slice's stored state with another stored state or with a batch's, and gives the words
// of the result. Both are converted to the float64 state of HigherMoment, which does the merge.
#pragma once

#include "ops/higher_moments/accumulator.h"
#include "ops/streaming/call.h"
#include "ops/variance/moments.h"

namespace dimwise::DIMWISE_TARGET {

template <class V>
class Pool {
 public:
  // own(w) and more(w) read word w of the two states, and write(w, value) writes the result's. A
  // batch's words are laid out as its accumulator saved them.
  template <class Own, class More, class Write>
  DIMWISE_INLINE static void merge(const PoolCall& call, const Own& own, const More& more,
                                   const Write& write) {
    State state = stored(call.order, own);
    state.merge(call.more == PoolCall::More::Stored     ? stored(call.order, more)
                : call.more == PoolCall::More::OfFloats ? of_batch<float>(call.order, more)
                                                        : of_batch<double>(call.order, more));
    const auto& [count, pivot, first, second, third, fourth] = state.inner;
    const V words[] = {count,      invert_power_of_two(state.scale()),
                       pivot,      first.high,
                       first.low,  second.high,
                       second.low, third.high,
                       third.low,  fourth.high,
                       fourth.low};
    constexpr int kMostWords = PoolCall::words_for(4);
    DIMWISE_UNROLL
    for (int w = 0; w < kMostWords; ++w) {
      if (w < PoolCall::words_for(call.order)) write(w, words[w]);
    }
  }

  template <class Own>
  DIMWISE_INLINE static V read(const ReadPoolCall& call, const Own& own) {
    const State state = stored(2, own);
    const V count = own(0), unit = own(1), first = state.inner.first.value(),
            offset = first / count;
    if (call.statistic == Statistic::Mean) return (state.inner.pivot + offset) * unit;
    const V freedom = count - V(call.correction);
    const V squares = max(V(0), state.inner.second.value() - first * offset);
    const V variance = select(freedom > V(0), squares / freedom, V(kNan));
    return (call.statistic == Statistic::Std ? sqrt(variance) : variance * unit) * unit;
  }

 private:
  template <class T>
  using StateFor = typename HigherMoment<T, false>::template State<V>;
  using State = StateFor<double>;
  using Sum = CompensatedSum<V>;

  template <class Read>
  DIMWISE_INLINE static State stored(int order, const Read& read) {
    const auto sum = [&](int power) {
      return power <= order ? Sum{read(1 + 2 * power), read(2 + 2 * power)} : Sum::of(V(0));
    };
    return {read(1), {read(0), read(2), sum(1), sum(2), sum(3), sum(4)}};
  }

  template <class Saved, class Read>
  DIMWISE_INLINE static Saved saved(const Read& read) {
    constexpr int kWords = sizeof(Saved) / sizeof(V);
    struct {
      V word[kWords];
    } words;
    DIMWISE_UNROLL
    for (int w = 0; w < kWords; ++w) words.word[w] = read(w);
    return bit_cast<Saved>(words);
  }

  DIMWISE_INLINE static Sum widened(const Sum& sum) { return sum; }
  DIMWISE_INLINE static Sum widened(const PlainSum<V>& sum) { return Sum::of(sum.high); }

  template <class Saved>
  DIMWISE_INLINE static State rescaled(const Saved& batch,
                                       const PowerSums<double, V, false>& sums) {
    // The fourth powers of float32 values fit a float64, so their unit is 1, or 0 if all are zero.
    // A float64 batch has a scale of its own, which is converted to the stored state's.
    State state{zero_if(is_zero(abs(sums.pivot) + sums.second.high), V(1)), sums};
    if constexpr (requires { batch.peak; }) {
      state.peak = batch.peak;
      state.inner.rescale(state.scale() / batch.scale());
    }
    return state;
  }

  template <class T, class Read>
  DIMWISE_INLINE static State of_batch(int order, const Read& read) {
    if (order == 4) {
      const auto batch = saved<StateFor<T>>(read);
      const auto& [count, pivot, first, second, third, fourth] = batch.inner;
      return rescaled(
          batch, {count, pivot, widened(first), widened(second), widened(third), widened(fourth)});
    }
    const auto batch = saved<RealMoments<T, V, Weights::Equal>>(read);
    const Sum none = Sum::of(V(0));
    return rescaled(batch, {batch.inner.count(), batch.inner.pivot, Sum::of(batch.inner.distances),
                            widened(batch.inner.squares), none, none});
  }
};

}  // namespace dimwise::DIMWISE_TARGET
