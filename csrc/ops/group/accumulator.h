// The accumulators that reduce groups: they read a group's elements and give its statistic, or the
// parameters of its gradient. Most wrap a summary from stats/, and two are exact for integers.
#pragma once

#include <atomic>

#include "ops/extreme/indexed.h"
#include "ops/group/call.h"
#include "ops/moving/accumulator.h"
#include "ops/sum/accumulator.h"
#include "ops/sum/running.h"

namespace dimwise::DIMWISE_TARGET {

// Makes a group's accumulator from any summary that does not depend on the order of its samples.
template <class S, class T>
struct OfGroup : SummaryAccumulator<S, T, false> {
  using Base = SummaryAccumulator<S, T, false>;
  template <class V>
  using State = typename S::template State<V>;
  static constexpr bool kIsLengthy = sizeof(State<double>) > 40;

  double filler;
  int layer_count;

  // Sums about a pivot that may be an outlier lose digits, which only narrow types can spare.
  template <class V, class... More>
  DIMWISE_INLINE void add_briefly(State<V>& state, const V& x, const More&... more) const {
    SummaryAccumulator<S, T, !is_double_precision<T>>{this->spec}.add(state, x, more...);
  }

  DIMWISE_INLINE int layers() const { return layer_count; }

  // With Pass::Slopes, `layer` counts the parameters that GroupCall lists.
  template <class V>
  DIMWISE_INLINE V result(const State<V>& state, [[maybe_unused]] int layer,
                          [[maybe_unused]] const V& grad) const {
    const MaskOf<V> has_enough = this->template has_enough<V>(state);
    if constexpr (IsVariance<S>) {
      if (this->spec.statistic == Statistic::ZScore) {
        const auto [centre, residual, gain, scale] = state.standardiser(this->spec);
        if (layer != 2) return layer == 0 ? centre : layer == 1 ? residual : scale;
        return select(has_enough, gain, select(state.weight >= V(0), V(kGainOfTooFew), V(kNan)));
      }
    }
    if constexpr (requires { state.slope(this->spec); }) {
      if (this->spec.pass == Pass::Slopes) {
        const bool reads_other = S::kInputs == 2 && layer >= 3;
        StatisticSpec wanted = this->spec;
        wanted.term = {layer < 2 || reads_other ? min(layer, 1) : layer - 1, reads_other};
        const auto slope = state.slope(wanted);
        const bool is_centre = layer == 1 || (reads_other && layer == 3);
        return is_centre ? slope.centre : slope.template output<0>(has_enough, grad);
      }
    }
    return select(has_enough, state.value(this->spec),
                  select(state.weight >= V(0), V(filler), V(kNan)));
  }

 protected:
  template <class V, class Block>
  DIMWISE_INLINE void add_one_by_one(State<V>& state, const Block& block) const {
    DIMWISE_NO_UNROLL
    for (int i = 0; i < block.length; ++i) {
      if constexpr (S::kInputs == 2) {
        add_briefly(state, block(i), block.weight(i));
      } else {
        add_briefly(state, block(i));
      }
    }
  }
};

// Like Totals, but built on the accumulator of a whole dim's sum, which can add a block at a time.
template <class T>
struct CountedSum {
  static constexpr int kInputs = 1;
  static constexpr bool kOrdered = false;

  template <class V>
  struct State {
    V weight;
    StateOf<Sum<T>, V> sum;

    DIMWISE_INLINE static State empty() { return {}; }
    DIMWISE_INLINE void add(const Sample<V, 1>& sample) {
      weight = weight + sample.weight, Sum<T>{}.add(sum, sample.x[0]);
    }
    DIMWISE_INLINE void merge(const State& later) {
      weight = weight + later.weight, Sum<T>{}.merge(sum, later.sum);
    }
    DIMWISE_INLINE V value(const StatisticSpec& spec) const {
      if (spec.statistic == Statistic::Count) return weight;
      const Sum<T, Weights::NotNan> total{0, spec.statistic == Statistic::Mean};
      return total.template finish<0, V>({sum.terms, SumOf<T, V>::of(weight)});
    }
    DIMWISE_INLINE Slope<V> slope(const StatisticSpec& /*of_a_mean*/) const {
      return {V(1) / weight, V(0)};
    }
  };
};

// The fence stops the compiler from joining a state's stores into one vector store, in which each
// word would wait for the slowest.
template <class V>
void store_apart(V& word, const V& value) {
  word = value, std::atomic_signal_fence(std::memory_order_seq_cst);
}

// In the next five accumulators, add_rows() first takes a block as if it had no NaN. If the outcome
// shows that it had one, it starts again an element at a time.

template <class T, class Summary = CountedSum<T>>
struct GroupTotals : OfGroup<Summary, T> {
  static constexpr bool kIsBounded = std::is_same_v<Summary, BoundedMean<CountedSum<T>>>;

  template <class S, class Block>
  DIMWISE_INLINE void add_rows(S& state, const Block& block) const {
    using V = decltype(block(0));
    S unchecked = state;
    Sum<T>{}.add_block(unchecked.sum, block);
    if (any(is_nan(rough_total(unchecked.sum.terms)))) [[unlikely]]
      return this->template add_one_by_one<V>(state, block);
    state.weight = state.weight + V(block.length), state.sum = unchecked.sum;
    if constexpr (kIsBounded) {
      for (int i = 0; i < block.length; ++i) state.widen(block(i));
    }
  }

  template <class S, class V>
    requires(is_double_precision<T> && !kOnGpu)
  void tally(S& state, const V& x) const {
    if (!all(abs(x) <= V(kHugeTerm))) [[unlikely]]
      return this->add(state, x);
    CompensatedSum<V>&kept = state.sum.terms.ordinary, sum = kept;
    sum.add(x);
    store_apart(state.weight, state.weight + V(1));
    store_apart(kept.high, sum.high), store_apart(kept.low, sum.low);
    if constexpr (kIsBounded) state.widen(x);
  }

 private:
  template <class V>
  DIMWISE_INLINE static V rough_total(const PlainSum<V>& terms) {
    return terms.high;
  }
  template <class V>
  DIMWISE_INLINE static V rough_total(const UnboundedSum<V>& terms) {
    return terms.huge.high;
  }
};

template <class T>
struct GroupExtreme : OfGroup<Maximum, T> {
  template <class S, class Block>
  DIMWISE_INLINE void add_rows(S& state, const Block& block) const {
    using V = decltype(block(0));
    const V sign(sign_for(this->spec));
    V best[] = {state.best, state.best}, watch[] = {V(0), V(0)};
    block.for_each([&](int chain, int i) {
      const V x = block(i);
      best[chain] = max(x * sign, best[chain]), watch[chain] = watch[chain] + x;
    });
    if (any(is_nan(watch[0] + watch[1]))) [[unlikely]]
      return this->template add_one_by_one<V>(state, block);
    state = {state.weight + V(block.length), max(best[0], best[1])};
  }
};

template <int Order, int N>
struct NarrowGroupMoments : OfGroup<MomentsOf<CompensatedFor<float>, Order, N>, float> {
  template <class S, class Block>
  DIMWISE_INLINE void add_rows(S& state, const Block& block) const {
    using V = decltype(block(0));
    S own = S::empty();
    own.weight = V(block.length), own.side[0].pivot = block(0);
    if constexpr (N == 2) own.side[1].pivot = block.weight(0);
    const auto add = [&](int /*chain*/, int i) {
      const V distance = block(i) - own.side[0].pivot;
      own.side[0].add(distance, distance);
      if constexpr (N == 2) {
        const V other = block.weight(i) - own.side[1].pivot;
        own.side[1].add(other, other), add_product(own.cross, distance, other);
      }
    };
    if constexpr (kOnGpu) {
      block.for_each(add);  // nvcc would unroll a plain loop until it spills.
    } else {
      for (int i = 1; i < block.length; ++i) add(0, i);
    }
    const auto &first = own.side[0], &last = own.side[N - 1];
    if (!all(is_finite((first.pivot + first[1]) + (last.pivot + last[1])))) [[unlikely]]
      own = S::empty(), this->template add_one_by_one<V>(own, block);
    state.merge(own);
  }

  // This has no division, and no branch that waits for a state that may have missed the cache. The
  // pivot is the first value. Merging with an empty state moves it to the mean, often enough to
  // keep the digits.
  template <class S>
    requires(N == 1)
  void tally(S& state, double x) const {
    if (is_nan(x)) [[unlikely]]
      return this->add_briefly(state, x);
    auto sums = state.side[0];
    const uint64_t if_first = 0 - uint64_t{to_bits(state.weight) == 0};
    sums.pivot = from_bits(to_bits(sums.pivot) | (to_bits(x) & if_first));
    sums.add(x - sums.pivot, x - sums.pivot);
    const double count = state.weight + 1;
    store_apart(state.weight, count), store_apart(state.side[0].pivot, sums.pivot);
    DIMWISE_UNROLL
    for (int p = 0; p < Order; ++p) store_apart(state.side[0].sums[p].high, sums.sums[p].high);
    if (to_bits(count + 0x1p52) % kBetweenMoves == 0 && count > 0) [[unlikely]]
      state.merge(S::empty());
  }
  // The same for a vector of states, in which each lane has a count of its own.
  template <class S, class V, class... More>
    requires(!kOnGpu && (N > 1 || sizeof(V) > sizeof(double)))
  void tally(S& state, const V& x, const More&... more) const {
    const V before = state.weight;
    this->add_briefly(state, x, more...);
    const V low_bits = from_bits(to_bits(state.weight + V(0x1p52)) & ~uint64_t{kBetweenMoves - 1});
    if (any((low_bits == state.weight + V(0x1p52)) & (state.weight > before))) [[unlikely]]
      state.merge(S::empty());
  }

 private:
  static constexpr int64_t kBetweenMoves = 1024;
};

// The general add() of a float64 state divides, and moves the pivot for each value. On the CPU,
// these two move it only as often as the digits need, for values that need no scale.
template <int Order, int N>
struct WideGroupMoments : OfGroup<MomentsOf<CompensatedFor<double>, Order, N>, double> {
  // A few rows are summed without compensation, about their own mean.
  template <class S, class Block>
    requires(!kOnGpu)
  DIMWISE_INLINE void add_rows(S& state, const Block& block) const {
    using V = decltype(block(0));
    constexpr int kRows = 16;
    const auto input = [&](int k, int i) -> V {
      if constexpr (N == 2) return k == 0 ? block(i) : block.weight(i);
      return block(i);
    };
    for (int first = 0; first < block.length; first += kRows) {
      const int end = min(first + kRows, block.length);
      S own = S::empty();
      own.weight = V(end - first);
      MaskOf<V> is_ordinary = own.weight > V(0);
      DIMWISE_UNROLL
      for (int k = 0; k < N; ++k) {
        V distances(0), peak = abs(input(k, first));
        for (int i = first + 1; i < end; ++i)
          distances = distances + (input(k, i) - input(k, first)),
          peak = max(abs(input(k, i)), peak);
        own.side[k].pivot = mul_add(distances, V(1. / (end - first)), input(k, first));
        is_ordinary = is_ordinary & is_number(own.side[k].pivot) & needs_no_scale(peak);
      }
      if (!all(is_ordinary)) [[unlikely]] {
        for (int i = first; i < end; ++i) {
          if constexpr (N == 2) {
            this->add(state, input(0, i), input(1, i));
          } else {
            this->add(state, input(0, i));
          }
        }
        continue;
      }
      StateOf<MomentsOf<ScaledFor<float>, Order, N>, V> plain = decltype(plain)::empty();
      for (int i = first; i < end; ++i) {
        const V x = input(0, i) - own.side[0].pivot, y = input(N - 1, i) - own.side[N - 1].pivot;
        plain.side[0].add(x, x);
        if constexpr (N == 2) plain.side[1].add(y, y), add_product(plain.cross, x, y);
      }
      DIMWISE_UNROLL
      for (int p = 0; p < N * Order; ++p)
        own.side[p / Order].sums[p % Order].high = plain.side[p / Order].sums[p % Order].high;
      if constexpr (N == 2) own.cross.high = plain.cross.high;
      all(is_zero(state.weight)) ? void(state = own) : state.merge(own);
    }
  }

  // The pivot moves to the mean at the counts 0, 2, 8, 32 and so on, whose bits have no mantissa
  // and an even exponent. It is then the mean of a quarter of the values or more, so at most a
  // factor of four cancels.
  template <class S, class V, class... More>
    requires(!kOnGpu)
  void tally(S& state, const V& x, const More&... more) const {
    constexpr uint64_t kUpToOddExponent = (uint64_t{1} << 53) - 1;
    const V inputs[] = {x, more...};
    MaskOf<V> is_plain = (to_bits(state.weight) & kUpToOddExponent) != 0;
    DIMWISE_UNROLL
    for (int k = 0; k < N; ++k)
      is_plain = is_plain & (state.scale[k] == V(1)) & needs_no_scale(abs(inputs[k]));
    if (!all(is_plain)) [[unlikely]]
      return this->add(state, x, more...);
    const auto store = [](auto& kept, const auto& sum) {
      store_apart(kept.high, sum.high), store_apart(kept.low, sum.low);
    };
    V distance[N];
    DIMWISE_UNROLL
    for (int k = 0; k < N; ++k) {
      auto sums = state.side[k];
      distance[k] = inputs[k] - sums.pivot;
      sums.add(distance[k], distance[k]);
      DIMWISE_UNROLL
      for (int p = 0; p < Order; ++p) store(state.side[k].sums[p], sums.sums[p]);
    }
    if constexpr (N == 2) {
      auto cross = state.cross;
      add_product(cross, distance[0], distance[1]), store(state.cross, cross);
    }
    store_apart(state.weight, state.weight + V(1));
  }

 private:
  // It is false for NaN.
  template <class V>
  DIMWISE_INLINE static MaskOf<V> needs_no_scale(const V& size) {
    constexpr double kMost = 0x1p140;
    static_assert(kMost * kMost < kLargestSquare<double>);
    return (size < V(kMost)) & ((size > V(1 / kMost)) | is_zero(size));
  }
};

template <class T>
struct GroupExponentials : OfGroup<ExponentialsOf<T>, T> {
  using Base = OfGroup<ExponentialsOf<T>, T>;
  static constexpr bool kIsSlow = true;

  // A softmax gets the lead, and then the reciprocal or the logarithm of the sum in units of it.
  template <class V>
  DIMWISE_INLINE V result(const StateOf<Base, V>& state, int layer, const V& grad) const {
    if (this->spec.statistic == Statistic::LogSumExp) return Base::result(state, layer, grad);
    if (layer == 0) return state.sum.lead;
    const V rest = state.sum.rest.value();
    return select(state.weight >= V(0),
                  this->spec.statistic == Statistic::Softmax ? V(1) / (V(1) + rest) : log1p(rest),
                  V(kNan));
  }

  template <class S, class Block>
  DIMWISE_INLINE void add_rows(S& state, const Block& block) const {
    using V = decltype(block(0));
    S unchecked = state;
    LogSumExp<T>{}.add_block(unchecked.sum, block);
    if (any(is_nan(unchecked.sum.rest.high))) [[unlikely]]
      return this->template add_one_by_one<V>(state, block);
    state = {state.weight + V(block.length), unchecked.sum};
  }

  // Few values take the lead, so a branch spares the others a merge.
  template <class S>
    requires(!kOnGpu)
  void tally(S& state, double x) const {
    const double gap = x - state.sum.lead;
    if (!(gap <= 1)) [[unlikely]]
      return this->add(state, x);
    state.sum.rest.add(exp<is_double_precision<T>>(gap));
    store_apart(state.weight, state.weight + 1);
  }
};

// A sum or product of integers.
template <class A>
struct GroupOfIntegers {
  using Inputs = Types<int64_t>;
  using Lane = uint64_t;
  static constexpr bool kOrdered = false;

  template <class V>
  struct State {
    V count;
    StateOf<A, V> total;
  };

  Lane filler;

  template <class V>
  DIMWISE_INLINE State<V> empty() const {
    return {V(0), A{}.template empty<V>()};
  }
  template <class V>
  DIMWISE_INLINE void add(State<V>& state, const V& x) const {
    state.count = state.count + V(1), A{}.add(state.total, x);
  }
  template <class V>
  DIMWISE_INLINE void merge(State<V>& state, const State<V>& later) const {
    state.count = state.count + later.count, A{}.merge(state.total, later.total);
  }
  DIMWISE_INLINE int layers() const { return 1; }
  template <class V>
  DIMWISE_INLINE V result(const State<V>& state, int /*layer*/, const V& /*given*/) const {
    return select(is_zero(state.count), V(filler), A{}.template finish<0, V>(state.total));
  }
};

// An extreme and its step, for a reduction or a scan. The engines may deliver steps in any order,
// so a tie goes to the lower rank, which is the step, or its negative where the last should win. A
// NaN that is not skipped beats every key.
template <class T>
struct GroupArgExtreme {
  using Inputs = Types<T>;
  using Lane = std::conditional_t<is_real<T>, double, int64_t>;
  using Outputs = Types<T, Lane>;
  static constexpr bool kOrdered = false, kReadsSteps = true;
  static constexpr auto kNoStep = Lane(int64_t{1} << 62);

  template <class V>
  struct State {
    V key, rank;
  };

  Keys<Lane> keys;
  bool skips_nan, prefers_last;
  Lane filler;
  bool gives_step = false, gives_parameters = false;  // These two are for a reduction.

  template <class V>
  DIMWISE_INLINE State<V> empty() const {
    return {lowest<T, V>(), V(kNoStep)};
  }
  template <class V>
  DIMWISE_INLINE void add(State<V>& state, const V& x, const V& step) const {
    merge(state, State<V>{keys(x), prefers_last ? -step : step});
  }
  // A GPU's block has its steps in block.weight(), and they rise or fall throughout. So only the
  // first and the last of its highest keys can win, and only their steps are looked up.
  template <class Block>
    requires(kOnGpu && is_real<T>)
  DIMWISE_INLINE void add_rows(State<Lane>& state, const Block& block) const {
    Lane best = -kInfinity;
    int first = 0, last = 0;
    bool has_nan = false;
    block.for_each([&](int /*chain*/, int i) {
      const Lane x = block(i), key = keys(x);
      has_nan |= is_nan(x);
      if (key >= best) last = i;
      if (key > best) first = i, best = key;
    });
    const int apart = has_nan ? 1 : max(last - first, 1);
    DIMWISE_NO_UNROLL
    for (int i = has_nan ? 0 : first; i <= (has_nan ? block.length - 1 : last); i += apart)
      add(state, block(i), block.weight(i));
  }
  template <class V>
  DIMWISE_INLINE void merge(State<V>& state, const State<V>& rival) const {
    const MaskOf<V> outranks = rival.rank < state.rank;
    MaskOf<V> wins = (rival.key > state.key) | ((rival.key == state.key) & outranks);
    if (is_real<T> && !skips_nan)
      wins = wins | (is_nan(rival.key) & (is_number(state.key) | outranks));
    state = {select(wins, rival.key, state.key), select(wins, rival.rank, state.rank)};
  }

  template <int K, class V>
  DIMWISE_INLINE V finish(const State<V>& state) const {
    const V found = K == 0 ? keys(state.key) : prefers_last ? -state.rank : state.rank;
    return select(state.rank == V(kNoStep), K == 0 ? V(Lane(is_real<T> ? kNan : 0)) : V(-1), found);
  }

  DIMWISE_INLINE int layers() const { return gives_parameters ? 2 : 1; }
  template <class V>
  DIMWISE_INLINE V result(const State<V>& state, int layer, const V& grad) const {
    if (gives_parameters && layer == 0) return grad;
    const V found = gives_step ? select(is_nan(state.key), V(-1), state.rank) : keys(state.key);
    return select(state.rank == V(kNoStep), V(filler), found);
  }
};

// On a GPU, RunningSum totals a few terms at a time in float32. Groups go without that, so that
// their float32 sums are rounded only once.
template <class T>
struct GroupCumsum : RunningSum<T> {
  void add_block() const = delete;
};

}  // namespace dimwise::DIMWISE_TARGET
