// The summaries behind prod: they take samples and give their product, and the terms of its
// gradient.
#pragma once

#include "stats/summary.h"

namespace dimwise::DIMWISE_TARGET {

// What a factor contributes to the product of those that are neither 0 nor infinite: its sign if it
// is infinite, and 1 if it is 0.
template <class V>
DIMWISE_INLINE V divisor_for(const V& factor) {
  return select(is_zero(factor), V(1),
                select(is_finite(factor), factor, clamp(factor, V(-1), V(1))));
}

// Zeros and infinities are counted apart, since the derivative by one is the product of the other
// factors, which no division could recover.
struct NonzeroFactors {
  static constexpr int kInputs = 1;
  static constexpr bool kOrdered = false;

  template <class V>
  struct State {
    V weight, zeros, infinities;
    Unbounded<V> others;  // The product of the ordinary factors and the signs of the infinities.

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
    DIMWISE_INLINE V value(const StatisticSpec& /*spec*/) const {
      const V rest = select(zeros > V(0), others.mantissa * V(0), others.value());
      const V infinite = select(zeros > V(0), V(kNan), others.mantissa * V(kInfinity));
      return select(infinities > V(0), infinite, rest);
    }
    // The derivative by a factor is the product of the others. It is not 0 only if the factor is
    // the one zero, or there is no zero, and it is infinite if another factor is. The slope is that
    // product's mantissa and the centre its exponent, before the division by divisor_for(x).
    DIMWISE_INLINE Slope<V> slope(const StatisticSpec& spec) const {
      const int kind = spec.term.power;
      const MaskOf<V> has_term =
          (zeros == V(kind == kZeroFactor)) & (infinities >= V(kind == kInfiniteFactor));
      const MaskOf<V> is_infinite = infinities > V(kind == kInfiniteFactor);
      return {
          keep_if(has_term, select(is_infinite, others.mantissa * V(kInfinity), others.mantissa)),
          others.exponent};
    }
  };
};

// The same for whole tensors, which cannot work on the bits of an exponent as Unbounded does.
struct PlainFactors {
  static constexpr int kInputs = 1;
  static constexpr bool kOrdered = false;

  template <class V>
  struct State {
    V weight, product, zeros, infinities;

    static State empty() { return {V(0), V(1), V(0), V(0)}; }
    void add(const Sample<V, 1>& sample) {
      const V x = select(sample.is_present, sample.x[0], V(1));
      merge({sample.weight, x, keep_if(is_zero(x), V(1)), zero_if(is_finite(x), V(1))});
    }
    void merge(const State& later) {
      *this = {weight + later.weight, times_factor(product, later.product), zeros + later.zeros,
               infinities + later.infinities};
    }
    V value(const StatisticSpec& /*spec*/) const {
      return product + keep_if((zeros > V(0)) & (infinities > V(0)), V(kNan));
    }
  };
};

// It has no of_groups(), since no sum gives a product. ops/group/derivative.cpp uses scans instead.
struct ProductKind {
  static constexpr StateKind kState = StateKind::Product;

  template <ExtentKind, Pass, class>
  static void with_summary(const StatisticSpec& /*spec*/, const auto& f) {
    f.template operator()<NonzeroFactors, double>();
  }

  template <class, bool>
  using WholeTensor = PlainFactors;
};

}  // namespace dimwise::DIMWISE_TARGET
