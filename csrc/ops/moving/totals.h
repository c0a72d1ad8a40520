// The summaries behind count, sum and mean, prod and logsumexp.
#pragma once

#include "ops/moving/summary.h"
#include "stats/log_sum_exp.h"

namespace dimwise::DIMWISE_TARGET {

template <class Care>
struct Totals {
  static constexpr int kInputs = 1;
  static constexpr bool kOrdered = false, kHasNoCentre = true;

  template <class V>
  struct State {
    using Sum = typename Care::template Sum<V>;
    static constexpr int kSums = 1 + Care::kScales;

    V weight;
    Sum sums[kSums];  // the second is in units of kHugeUnit, for when the first overflows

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

    DIMWISE_INLINE void fade(const V& factor) {
      weight = weight * factor;
      DIMWISE_UNROLL
      for (int k = 0; k < kSums; ++k) sums[k].scale(factor);
    }
    DIMWISE_INLINE void clear(const MaskOf<V>& where) {
      DIMWISE_UNROLL
      for (int k = 0; k < kSums; ++k) sums[k].clear(where);
    }
    // No weight is really 0, so an infinity stays.
    DIMWISE_INLINE void fade_far(const V& factor) {
      weight = weight * factor;
      DIMWISE_UNROLL
      for (int k = 0; k < kSums; ++k) sums[k].scale(select(is_finite(sums[k].high), factor, V(1)));
    }

    DIMWISE_INLINE V value(const Moving& moving) const {
      if (moving.statistic == Statistic::Count) return weight;
      const auto result = [&](const V& sum) {
        return moving.statistic == Statistic::Sum ? sum : sum / weight;
      };
      const V sum = sums[0].value();
      if constexpr (Care::kScales) {
        if (!all(is_finite(sum))) [[unlikely]]
          return select(is_finite(sum), result(sum), result(sums[1].value()) * V(kHugeUnit));
      }
      return result(sum);
    }
    DIMWISE_INLINE Slope<V> slope(const Moving& moving) const {
      if (moving.statistic == Statistic::Sum) return {V(1), V(0)};
      return {keep_if(weight > V(0), V(1) / weight), V(0)};
    }

   private:
    DIMWISE_INLINE void add_term(const V& more, const V& term) {
      weight = weight + more;
      sums[0].add(term);
      if constexpr (Care::kScales) add_product(sums[1], term, V(1 / kHugeUnit));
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
    DIMWISE_INLINE V value(const Moving& /*moving*/) const {
      return clamp(Base::value({.statistic = Statistic::Mean}), least, greatest);
    }

    // It passes over a NaN.
    DIMWISE_INLINE void widen(const V& x) { least = min(x, least), greatest = max(x, greatest); }
    DIMWISE_INLINE void widen(const Sample<V, 1>& sample) {
      widen(select(sample.is_present, sample.x[0], V(kNan)));
    }
  };
};

// Whether a call needs BoundedMean. The mean of narrower values is rounded back to their constant.
inline bool is_wide_mean(const Moving& moving) {
  return moving.statistic == Statistic::Mean && moving.pass == Pass::Results &&
         moving.dtype == DType::Double;
}

// Zeros and infinities are counted apart, since the derivative by one is the product of the other
// factors, which no division could recover.
struct NonzeroFactors {
  static constexpr int kInputs = 1;
  static constexpr bool kOrdered = false;

  template <class V>
  struct State {
    V weight, zeros, infinities;
    Unbounded<V> others;  // with the signs of the infinities

    DIMWISE_INLINE static State empty() { return {V(0), V(0), V(0), Unbounded<V>::one()}; }
    DIMWISE_INLINE void add(const Sample<V, 1>& sample) {
      const V& x = sample.x[0];
      merge({sample.weight, keep_if(MaskOf<V>(is_zero(x) & sample.is_present), V(1)),
             zero_if(is_finite(x), V(1)), Unbounded<V>::of(divisor_for(x))});
    }
    DIMWISE_INLINE void merge(const State& later) {
      *this = {weight + later.weight, zeros + later.zeros, infinities + later.infinities,
               others * later.others};
    }
    DIMWISE_INLINE V value(const Moving& /*moving*/) const {
      const V rest = select(zeros > V(0), others.mantissa * V(0), others.value());
      const V infinite = select(zeros > V(0), V(kNan), others.mantissa * V(kInfinity));
      return select(infinities > V(0), infinite, rest);
    }
    DIMWISE_INLINE Slope<V> slope(const Moving& moving) const {
      const int kind = moving.term.power;
      const MaskOf<V> has_term =
          (zeros == V(kind == kZeroFactor)) & (infinities >= V(kind == kInfiniteFactor));
      const MaskOf<V> is_infinite = infinities > V(kind == kInfiniteFactor);
      return {
          keep_if(has_term, select(is_infinite, others.mantissa * V(kInfinity), others.mantissa)),
          others.exponent};
    }
  };
};

template <class T>
struct ExponentialsOf {
  static constexpr int kInputs = 1;
  static constexpr bool kOrdered = false;
  using Sum = LogSumExp<T>;

  template <class V>
  struct State {
    V weight;
    StateOf<Sum, V> sum;

    DIMWISE_INLINE static State empty() { return {V(0), Sum{}.template empty<V>()}; }
    DIMWISE_INLINE void add(const Sample<V, 1>& sample) {
      merge({sample.weight, {select(sample.is_present, sample.x[0], V(-kInfinity)), {}}});
    }
    DIMWISE_INLINE void merge(const State& later) {
      weight = weight + later.weight;
      Sum{}.merge(sum, later.sum);
    }
    DIMWISE_INLINE V value(const Moving& /*moving*/) const {
      return Sum{}.template finish<0, V>(sum);
    }
    DIMWISE_INLINE Slope<V> slope(const Moving& /*moving*/) const {
      return {keep_if(sum.lead > V(-kInfinity), V(1) / (V(1) + sum.rest.value())), -sum.lead};
    }
  };
};

}  // namespace dimwise::DIMWISE_TARGET
