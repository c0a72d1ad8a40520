// The summaries behind count, sum and mean: they take samples and give their total weight, their
// weighted sum, or the ratio of the two.
#pragma once

#include "stats/summary.h"

namespace dimwise::DIMWISE_TARGET {

template <class Policy>
struct Totals {
  static constexpr int kInputs = 1;
  static constexpr bool kOrdered = false, kHasNoCentre = true;

  template <class V>
  struct State {
    using Sum = typename Policy::template Sum<V>;
    static constexpr int kSums = 1 + Policy::kScales;

    V weight;
    Sum sums[kSums];  // The second is in units of kHugeUnit, in case the first overflows.

    DIMWISE_INLINE static State empty() {
      State state;
      state.weight = V(0);
      DIMWISE_UNROLL
      for (int k = 0; k < kSums; ++k) state.sums[k] = Sum::of(V(0));
      return state;
    }

    DIMWISE_INLINE void add(const Sample<V, 1>& sample) { add_term(sample.weight, sample.x[0]); }
    DIMWISE_INLINE void add_weighted(const Sample<V, 1>& sample) {
      add_term(sample.weight, sample.x[0] * sample.weight);
    }
    DIMWISE_INLINE void merge(const State& later) {
      weight = weight + later.weight;
      DIMWISE_UNROLL
      for (int k = 0; k < kSums; ++k) sums[k].add(later.sums[k]);
    }

    DIMWISE_INLINE void decay_by(const V& factor) {
      weight = weight * factor;
      DIMWISE_UNROLL
      for (int k = 0; k < kSums; ++k) sums[k].scale(factor);
    }
    DIMWISE_INLINE void clear(const MaskOf<V>& where) {
      DIMWISE_UNROLL
      for (int k = 0; k < kSums; ++k) sums[k].clear(where);
    }
    // The true factor is above 0 even if this one has underflowed, so an infinite sum stays
    // infinite.
    DIMWISE_INLINE void decay_far(const V& factor) {
      weight = weight * factor;
      DIMWISE_UNROLL
      for (int k = 0; k < kSums; ++k) sums[k].scale(select(is_finite(sums[k].high), factor, V(1)));
    }

    DIMWISE_INLINE V value(const StatisticSpec& spec) const {
      if (spec.statistic == Statistic::Count) return weight;
      const auto result = [&](const V& sum) {
        return spec.statistic == Statistic::Sum ? sum : sum / weight;
      };
      const V sum = sums[0].value();
      if constexpr (Policy::kScales) {
        if (!all(is_finite(sum))) [[unlikely]]
          return select(is_finite(sum), result(sum), result(sums[1].value()) * V(kHugeUnit));
      }
      return result(sum);
    }
    DIMWISE_INLINE Slope<V> slope(const StatisticSpec& spec) const {
      if (spec.statistic == Statistic::Sum) return {V(1), V(0)};
      return {keep_if(weight > V(0), V(1) / weight), V(0)};
    }

   private:
    DIMWISE_INLINE void add_term(const V& more, const V& term) {
      weight = weight + more;
      sums[0].add(term);
      if constexpr (Policy::kScales) add_product(sums[1], term, V(1 / kHugeUnit));
    }
  };
};

// The mean of float64 values. A sum of copies of one value is rounded, so its quotient can miss
// that value. Holding the mean between the least and the greatest value makes a constant's exact.
// `S` is a summary that has a mean.
template <class S>
struct BoundedMean : S {
  template <class V>
  struct State : S::template State<V> {
    using Base = typename S::template State<V>;

    V least, greatest;

    DIMWISE_INLINE static State empty() { return {Base::empty(), V(kInfinity), V(-kInfinity)}; }
    DIMWISE_INLINE void add(const Sample<V, 1>& sample) { Base::add(sample), widen(sample); }
    DIMWISE_INLINE void add_weighted(const Sample<V, 1>& sample) {
      Base::add_weighted(sample), widen(sample);
    }
    DIMWISE_INLINE void merge(const State& later) {
      Base::merge(later);
      least = min(later.least, least), greatest = max(later.greatest, greatest);
    }
    DIMWISE_INLINE void clear(const MaskOf<V>& where) {
      Base::clear(where);
      least = select(where, V(kInfinity), least), greatest = select(where, V(-kInfinity), greatest);
    }
    DIMWISE_INLINE V value(const StatisticSpec& /*spec*/) const {
      return clamp(Base::value({.statistic = Statistic::Mean}), least, greatest);
    }

    // With the operands in this order, min() and max() ignore an x that is NaN.
    DIMWISE_INLINE void widen(const V& x) { least = min(x, least), greatest = max(x, greatest); }
    DIMWISE_INLINE void widen(const Sample<V, 1>& sample) {
      widen(select(sample.is_present, sample.x[0], V(kNan)));
    }
  };
};

struct TotalsKind {
  static constexpr StateKind kState = StateKind::Totals;

  template <ExtentKind E, Pass P, class T>
  static void with_summary([[maybe_unused]] const StatisticSpec& spec, const auto& f) {
    // A window or a decay bounds how many roundings pile up. An expanding sum has to compensate.
    using S = Totals<std::conditional_t<E == kExpanding, CompensatedFor<T>, ScaledFor<T>>>;
    // A narrower mean needs no bounds, since the final rounding brings it back to its constant.
    if constexpr (P == Pass::Results && is_double_precision<T>) {
      if (spec.statistic == Statistic::Mean) return f.template operator()<BoundedMean<S>, T>();
    }
    f.template operator()<S, T>();
  }

  template <class Policy, bool>
  using WholeTensor = Totals<Policy>;

  template <class V>
  static auto of_groups(const auto& groups, const StatisticSpec& spec, const V& x, const V& /*y*/) {
    const Sample<V, 1> sample = sample_of(spec, x);
    return Totals<ScaledFor<float>>::State<V>{groups.total(sample.weight),
                                              {{groups.total(sample.x[0])}}};
  }
};

}  // namespace dimwise::DIMWISE_TARGET
