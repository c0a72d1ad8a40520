// log(sum(exp(x))) as lead + log1p(rest), where `lead` is one of the largest terms and `rest` sums
// exp(x - lead) over the others. Each element costs one exp and one log1p, at any range.
//
// A term takes the lead only when it is ahead by more than 1. Each change then shrinks the earlier
// roundings by e or more, so they cannot pile up along a slowly rising line.
#pragma once

#include "simd/exp_log.h"
#include "simd/sums.h"

namespace dimwise::DIMWISE_TARGET {

// Two places in a line, in float32 lanes.
template <class Narrow>
struct NarrowLogSums {
  Narrow lead, rest;

  DIMWISE_INLINE Narrow value() const { return narrow_add_log1p(lead, rest); }
};

template <class T, class V>
struct RealLogSum {
  V lead;
  SumOf<T, V> rest;

  DIMWISE_INLINE static RealLogSum empty() { return {V(-kInfinity), SumOf<T, V>::of(V(0))}; }
  // For narrow types only the sum itself is in float64, so that the rest can go twice as fast.
  DIMWISE_INLINE V value() const {
    if constexpr (is_double_precision<T>) {
      return lead + log1p(rest.value());
    } else {
      return widened(narrow_add_log1p(narrowed(lead), narrowed(rest.high)), 0);
    }
  }

  DIMWISE_INLINE void extend(const V& x) {
    const V ahead = x - lead;
    const auto stays = ahead <= V(1);
    if constexpr (is_double_precision<T>) {
      all(stays) ? rest.add(exp<true>(ahead)) : merge({x, SumOf<T, V>::of(V(0))});
    } else {
      const V sum = plus_narrow(rest.high, narrow_exp(narrowed(x), narrowed(lead)), 0);
      if (!all(stays)) merge({x, {V(0)}});
      rest.high = select(stays, sum, rest.high);
    }
  }

  // The same bits as two calls of extend() and value().
  template <class Narrow>
  DIMWISE_INLINE NarrowLogSums<Narrow> extend_twice(const Narrow& x) {
    const Narrow leads = narrowed(lead);
    if (all(x - leads < Narrow(1))) {
      const Narrow terms = narrow_exp(x, leads);
      const V between = plus_narrow(rest.high, terms, 0);
      rest.high = plus_narrow(between, terms, 1);
      return {leads, narrowed(between, rest.high)};
    }
    extend(widened(x, 0));
    const RealLogSum between = *this;
    extend(widened(x, 1));
    return {narrowed(between.lead, lead), narrowed(between.rest.high, rest.high)};
  }

  DIMWISE_INLINE void merge(const RealLogSum& other) {
    const V ahead = lead_of(other.lead, lead);
    const auto overtakes = ahead > V(1);
    const V ratio = exp<is_double_precision<T>>(select(overtakes, -ahead, ahead));
    rest.scale_and_add(select(overtakes, ratio, V(1)),
                       mul_add(other.rest.value(), select(overtakes, V(1), ratio), ratio));
    lead = select(overtakes, other.lead, lead);
  }

  template <class Narrow>
  DIMWISE_INLINE static V plus_narrow(const V& sum, const Narrow& terms, int step) {
    return mul_add(widened(terms, step), V(1 / kNarrowExpScale), sum);
  }
};

// The complex logarithm has many branches. Like torch, each step takes the one nearest to the
// larger of its two operands, so the result is carried along with the sum.
struct ComplexLogSum {
  Complex128 lead;
  CompensatedSum<Complex128> rest;
  Complex128 result;

  DIMWISE_INLINE static ComplexLogSum of(Complex128 x) {
    if (is_nan(x.re) || !is_finite(x.im)) x = {kNan, kNan};
    return {x, {}, x};
  }
  DIMWISE_INLINE static ComplexLogSum empty() { return of({-kInfinity, 0}); }
  DIMWISE_INLINE Complex128 value() const { return result; }
  DIMWISE_INLINE void extend(Complex128 x) { merge(of(x)); }

  DIMWISE_OUTLINE void merge(const ComplexLogSum& other) {
    if (other.result.re == -kInfinity) return;
    const double phase = other.result.re < result.re ? result.im : other.result.im;
    const bool overtakes = lead_of(other.lead.re, lead.re) > 1;
    const ComplexLogSum behind = overtakes ? *this : other;
    if (overtakes) *this = other;
    const Complex128 ratio = exp({lead_of(behind.lead.re, lead.re), behind.lead.im - lead.im});
    rest.add(ratio + ratio * behind.rest.value());
    result = lead + log1p(rest.value());
    constexpr double kTurn = 0x1.921fb54442d18p2;
    result.im = mul_add(::rint((phase - result.im) / kTurn), kTurn, result.im);
  }
};

template <class T>
struct Logcumsumexp {
  using Element = T;
  using Lane = ComputeType<T>;
  static constexpr double kIdentity = -kInfinity;
  static constexpr bool kIsSlow = true;

  template <class V>
  using Total = std::conditional_t<is_complex<T>, ComplexLogSum, RealLogSum<T, V>>;

  template <class V>
  struct State {
    Total<V> sum;

    DIMWISE_INLINE static State after(const Total<V>& before) { return {before}; }
    DIMWISE_INLINE void end_at(const Total<V>& /*through*/) {}
    DIMWISE_INLINE void step(const V& x) { sum.extend(x); }
    template <class Narrow>
      requires(is_real<T> && !is_double_precision<T>)
    DIMWISE_INLINE auto step_twice(const Narrow& x) {
      return sum.extend_twice(x);
    }
    DIMWISE_INLINE V value() const { return sum.value(); }
  };
};

// The derivatives of each result of logcumsumexp, by its own term and by the result before it.
// They come from the lead and the rest, since a rounded result can be too coarse to give them.
template <class T>
struct Shares {
  using Element = T;
  using Lane = T;
  using SecondResult = T;

  template <class V>
  using Total = typename Logcumsumexp<T>::template Total<V>;

  template <class V>
  struct State {
    Total<V> sum;
    V own, earlier;

    DIMWISE_INLINE static State after(const Total<V>& before) {
      return {before, constant<V>(0), constant<V>(0)};
    }
    DIMWISE_INLINE void end_at(const Total<V>& /*through*/) {}
    DIMWISE_INLINE void step(const V& x) {
      const V one = constant<V>(1), old_lead = sum.lead, old_sum = one + sum.rest.value();
      sum.extend(x);
      const V unit = one / (one + sum.rest.value());
      own = zero_if(real(x) == Component<V>(-kInfinity), in_units_of_lead(x) * unit);
      earlier = old_sum * unit;
      if (any(real(old_lead) != real(sum.lead))) earlier = earlier * in_units_of_lead(old_lead);
    }
    DIMWISE_INLINE V value() const { return own; }

   private:
    DIMWISE_INLINE V in_units_of_lead(const V& x) const {
      if constexpr (is_complex<V>) {
        return exp({lead_of(x.re, sum.lead.re), x.im - sum.lead.im});
      } else {
        return exp<true>(lead_of(x, sum.lead));
      }
    }
  };

  template <class V>
  DIMWISE_INLINE V second_value(const State<V>& state) const {
    return state.earlier;
  }
};

}  // namespace dimwise::DIMWISE_TARGET
