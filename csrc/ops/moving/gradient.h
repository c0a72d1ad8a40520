// The accumulators of Pass::Gradient. They read the slopes and centres of the results that cover an
// element x, and give the sum of  slope * f(x, centre).  A state is built before x is known, so
// that many elements can share it. Where a slope is 0, its centre is 0 too.
#pragma once

#include "stats/states.h"

namespace dimwise::DIMWISE_TARGET {

// f is a power of x - centre, up to `Order`. The state holds the sums of
// slope * (centre - pivot)^k. Moving the pivot to x turns them into the wanted sums, but for the
// sign of the odd powers.
//
// Slopes have either sign, so they have no mean to serve as the pivot. The centre of the steepest
// slope serves instead: only smaller terms are then shifted, which bounds the error of shifting.
//
// With Policy::kScales, slopes may be wrapped (stats/wrapped_slope.h), and a state is at the level
// of its steepest. Without, a wrapped slope is still far too large or small for a float32 gradient,
// so it needs no care.
template <class Policy, int Order>
struct PowerTerms {
  template <class V>
  struct State {
    using Sum = typename Policy::template Sum<V>;

    V steepest;
    Sum slopes;
    [[no_unique_address]] OnlyIf<Policy::kScales, V, 0> level;
    PivotedSums<V, Sum, Order> powers;

    DIMWISE_INLINE static State empty() {
      State state{V(0), Sum::of(V(0)), {}, decltype(powers)::none()};
      if constexpr (Policy::kScales) state.level = V(0);
      return state;
    }

    DIMWISE_INLINE void add(const StatisticSpec& spec, const V& slope, const V& centre) {
      if constexpr (Policy::kScales) {
        if (spec.term.power > 0 && any(is_wrapped(slope) | (level != V(0)))) [[unlikely]] {
          *this = with_term_of_any_level(*this, slope, centre);
          return;
        }
      }
      add_plain(slope, centre);
    }
    DIMWISE_INLINE void merge(const State& later) {
      if constexpr (Policy::kScales) {
        if (any(level != later.level)) [[unlikely]] {
          *this = merged_at_any_levels(*this, later);
          return;
        }
      }
      merge_plain(later);
    }
    DIMWISE_INLINE void decay_by(const V& factor) {
      steepest = steepest * factor;
      slopes.scale(factor);
      powers.decay_by(factor);
      if (any(is_zero(factor)))
        slopes.clear(is_zero(factor)), powers.clear(is_zero(factor));  // This clears NaN too.
    }

    DIMWISE_INLINE V at(const StatisticSpec& spec, const V& x) const {
      const int power = spec.term.power;
      if (power == 0) return slopes.value();
      if constexpr (Policy::kScales) {
        if (any(level != V(0))) [[unlikely]]
          return from_level(sum_at(power, x * power_of_two(level)), level, power);
      }
      return sum_at(power, x);
    }

   private:
    DIMWISE_INLINE void adopt_if_steeper(const V& size, const V& centre) {
      powers.move_to(slopes.value(), select(size > steepest, centre, powers.pivot));
      steepest = max(size, steepest);
    }
    DIMWISE_INLINE void add_plain(const V& slope, const V& centre) {
      adopt_if_steeper(abs(slope), centre);
      const V distance = centre - powers.pivot;
      powers.add(slope * distance, distance);
      slopes.add(slope);
    }
    DIMWISE_INLINE void merge_plain(State later) {
      adopt_if_steeper(later.steepest, later.powers.pivot);
      later.powers.move_to(later.slopes.value(), powers.pivot);
      powers.add(later.powers);
      slopes.add(later.slopes);
    }
    DIMWISE_INLINE V sum_at(int power, const V& x) const {
      auto about_x = powers;
      about_x.move_to(slopes.value(), x);
      V sum = -about_x[1];
      if constexpr (Order == 3) {
        if (power > 1) sum = power == 2 ? about_x[2] : -about_x[3];
      }
      return keep_if(MaskOf<V>((steepest != V(0)) | is_nan(slopes.high)),
                     sum);  // An empty state gives 0 even for an infinite x.
    }

    // These two are rare, and take states by value so that the loop's own stay in registers. Lanes
    // that have no need of them get the same bits as without.

    DIMWISE_OUTLINE static State with_term_of_any_level(State state, V slope, V centre) {
      const Unwrapped<V> own = Unwrapped<V>::of(slope);
      State term = empty(), plain = state;
      term.level = own.level;
      term.powers.pivot = centre * power_of_two(own.level);
      term.add_plain(own.mantissa, term.powers.pivot);
      plain.add_plain(own.mantissa, term.powers.pivot);
      return select_state<V>(state.level == own.level, plain, merged_at_any_levels(state, term));
    }

    DIMWISE_OUTLINE static State merged_at_any_levels(State state, State later) {
      const V rival = times_power_of_two(later.steepest, (later.level - state.level) * V(4));
      const MaskOf<V> yields = (rival > state.steepest) | is_zero(state.steepest);
      State steep = select_state<V>(yields, later, state),
            flat = select_state<V>(yields, state, later);
      // The flatter terms move to the new pivot at their own level. At the new one their slopes
      // may underflow, although their products with the distances still count.
      const V shift = flat.level - steep.level,
              pivot = times_power_of_two(steep.powers.pivot, shift);
      flat.powers.move_to(flat.slopes.value(), clamp(pivot, V(-0x1p1022), V(0x1p1022)));
      steep.slopes.add(times_power_of_two(flat.slopes.value(), shift * V(4)));
      for (int power = 1; power <= Order; ++power)
        steep.powers.sums[power - 1].add(
            times_power_of_two(flat.powers[power], shift * V(4 - power)));

      const MaskOf<V> are_level = state.level == later.level;
      state.merge_plain(later);
      return select_state<V>(are_level, state, steep);
    }
  };
};

// f is 1.
template <class Policy>
struct ConstantTerms {
  static constexpr bool kHasNoCentre = true;

  template <class V>
  struct State {
    typename Policy::template Sum<V> slopes;

    DIMWISE_INLINE static State empty() { return {decltype(slopes)::of(V(0))}; }
    DIMWISE_INLINE void add(const StatisticSpec& /*spec*/, const V& slope) { slopes.add(slope); }
    DIMWISE_INLINE void merge(const State& later) { slopes.add(later.slopes); }
    DIMWISE_INLINE V at(const StatisticSpec& /*spec*/, const V& /*x*/) const {
      return slopes.value();
    }
  };
};

// f is exp(x + centre) for a logsumexp, and 2^centre / divisor_for(x) for a product. Either way the
// centre is an exponent, so the state holds the sum in units of the highest one.
template <bool OfProduct>
struct ScaledTerms {
  template <class V>
  struct State {
    V top;  // The highest centre so far.
    CompensatedSum<V> slopes;

    DIMWISE_INLINE static State empty() { return {V(-kInfinity), CompensatedSum<V>::of(V(0))}; }
    DIMWISE_INLINE void add(const StatisticSpec& /*spec*/, const V& slope, const V& centre) {
      merge({select(is_zero(slope), V(-kInfinity), centre), CompensatedSum<V>::of(slope)});
    }
    DIMWISE_INLINE void merge(State later) {
      const MaskOf<V> overtakes = later.top > top;
      const V ratio = power(zero_if(later.top == top, -abs(later.top - top)));
      slopes.scale(select(overtakes, ratio, V(1)));
      later.slopes.scale(select(overtakes, V(1), ratio));
      slopes.add(later.slopes);
      top = max(later.top, top);
    }

    DIMWISE_INLINE V at(const StatisticSpec& spec, const V& x) const {
      const V sum = slopes.value();
      if constexpr (OfProduct) {
        const auto divisor = Unbounded<V>::of(divisor_for(x));
        const V kind =
            select(is_zero(x), V(kZeroFactor), zero_if(is_finite(x), V(kInfiniteFactor)));
        const MaskOf<V> counts = kind == V(spec.term.power);
        return keep_if(MaskOf<V>(counts & (sum != V(0))),
                       times_power_of_two(sum / divisor.mantissa, top - divisor.exponent));
      } else {
        return keep_if(sum != V(0), sum * exp<true>(zero_if(x == -top, x + top)));
      }
    }

   private:
    DIMWISE_INLINE static V power(const V& exponent) {
      return OfProduct ? times_power_of_two(V(1), exponent) : exp<true>(exponent);
    }
  };
};

template <class Terms, class T = double>
struct GradientOf {
  using Inputs = std::conditional_t<HasNoCentre<Terms>, Types<double>, Types<double, double>>;
  using Outputs = Types<T>;
  using StepInput = T;
  using Lane = double;
  static constexpr bool kOrdered = false;
  template <class V>
  using State = typename Terms::template State<V>;

  StatisticSpec spec;

  template <class V>
  DIMWISE_INLINE State<V> empty() const {
    return State<V>::empty();
  }
  template <class V, class... Centre>
  DIMWISE_INLINE void add(State<V>& state, const V& slope, const Centre&... centre) const {
    state.add(spec, slope, centre...);
  }
  template <class Any>
  DIMWISE_INLINE void merge(Any& state, const Any& later) const {
    state.merge(later);
  }
  template <class Any>
  DIMWISE_INLINE void join(Any& state, const Any& later) const {
    state.merge(later);
  }
  template <int, class V>
  DIMWISE_INLINE V finish(const State<V>& state, const V& x) const {
    return keep_if(is_number(x), state.at(spec, x));
  }
};

// The float64 terms that serve all of a state's statistics.
template <StateKind K>
using TermsFor = std::conditional_t<
    K == StateKind::Product || K == StateKind::Exponentials, ScaledTerms<K == StateKind::Product>,
    std::conditional_t<K == StateKind::Totals, ConstantTerms<ScaledFor<double>>,
                       PowerTerms<ScaledFor<double>, K == StateKind::Shape ? 3 : 1>>>;

// Calls f(terms) for a gradient whose terms are exponentials. For one whose terms are powers it
// calls polynomial(), since each extent chooses their precision for itself.
template <class F, class Polynomial>
void with_terms(const StatisticSpec& spec, const F& f, const Polynomial& polynomial) {
  switch (row_of(spec.statistic).gradient) {
    case GradientForm::Product:
      return f(ScaledTerms<true>{});
    case GradientForm::Exponential:
      return f(ScaledTerms<false>{});
    case GradientForm::Constant:
    case GradientForm::Linear:
    case GradientForm::Cubic:
    case GradientForm::Bilinear:
      return polynomial();
    case GradientForm::OneElement:  // adjoint.cpp scatters this, or runs it as an ewm.
    case GradientForm::None:
    case GradientForm::Own:
      no_kernel();
  }
}

}  // namespace dimwise::DIMWISE_TARGET
