// Pass::Gradient: sums of  slope f(x, centre)  over results, for an x that is known only at the
// end. Where a slope is 0, so is its centre.
#pragma once

#include "ops/moving/powers.h"
#include "ops/moving/wrapped_slope.h"

namespace dimwise::DIMWISE_TARGET {

// f is a power of x - centre, up to `Order`.
//
// Slopes have either sign, so they have no mean to serve as the pivot. The centre of the steepest
// does: no term is then carried further than its own size pays for.
//
// With Care::kScales, slopes may be wrapped, and a state is at the level of its steepest. See
// wrapped_slope.h. Without, a wrapped slope is still far too large or small for a float32 gradient.
template <class Care, int Order>
struct PowerTerms {
  template <class V>
  struct State {
    using Sum = typename Care::template Sum<V>;

    V steepest;
    Sum slopes;
    PivotedSums<V, Sum, Order> powers;
    [[no_unique_address]] OnlyIf<Care::kScales, V, 0> level;

    DIMWISE_INLINE static State empty() {
      State state{V(0), Sum::of(V(0)), decltype(powers)::none(), {}};
      if constexpr (Care::kScales) state.level = V(0);
      return state;
    }

    DIMWISE_INLINE void add(const Moving& moving, const V& slope, const V& centre) {
      if constexpr (Care::kScales) {
        if (moving.term.power > 0 && any(is_wrapped(slope) | (level != V(0)))) [[unlikely]] {
          *this = with_term_of_any_level(*this, slope, centre);
          return;
        }
      }
      add_plain(slope, centre);
    }
    DIMWISE_INLINE void merge(const State& later) {
      if constexpr (Care::kScales) {
        if (any(level != later.level)) [[unlikely]] {
          *this = merged_at_any_levels(*this, later);
          return;
        }
      }
      merge_plain(later);
    }
    DIMWISE_INLINE void fade(const V& factor) {
      steepest = steepest * factor;
      slopes.scale(factor);
      powers.fade(factor);
      if (any(is_zero(factor)))
        slopes.clear(is_zero(factor)), powers.clear(is_zero(factor));  // of NaN too
    }

    DIMWISE_INLINE V at(const Moving& moving, const V& x) const {
      const int power = moving.term.power;
      if (power == 0) return slopes.value();
      if constexpr (Care::kScales) {
        if (any(level != V(0))) [[unlikely]]
          return from_level(sum_at(power, x * power_of_two(level)), level, power);
      }
      return sum_at(power, x);
    }

   private:
    DIMWISE_INLINE void yield_to(const V& size, const V& centre) {
      powers.move_to(slopes.value(), select(size > steepest, centre, powers.pivot));
      steepest = max(size, steepest);
    }
    DIMWISE_INLINE void add_plain(const V& slope, const V& centre) {
      yield_to(abs(slope), centre);
      const V distance = centre - powers.pivot;
      powers.add(slope * distance, distance);
      slopes.add(slope);
    }
    DIMWISE_INLINE void merge_plain(State later) {
      yield_to(later.steepest, later.powers.pivot);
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
                     sum);  // x may be infinite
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
template <class Care>
struct ConstantTerms {
  static constexpr bool kHasNoCentre = true;

  template <class V>
  struct State {
    typename Care::template Sum<V> slopes;

    DIMWISE_INLINE static State empty() { return {decltype(slopes)::of(V(0))}; }
    DIMWISE_INLINE void add(const Moving& /*moving*/, const V& slope) { slopes.add(slope); }
    DIMWISE_INLINE void merge(const State& later) { slopes.add(later.slopes); }
    DIMWISE_INLINE V at(const Moving& /*moving*/, const V& /*x*/) const { return slopes.value(); }
  };
};

// f is exp(x + centre) for a logsumexp. For a product it is 2^centre over divisor_for(x).
template <bool OfProduct>
struct ScaledTerms {
  template <class V>
  struct State {
    V top;  // the highest centre, in units of which the slopes are
    CompensatedSum<V> slopes;

    DIMWISE_INLINE static State empty() { return {V(-kInfinity), CompensatedSum<V>::of(V(0))}; }
    DIMWISE_INLINE void add(const Moving& /*moving*/, const V& slope, const V& centre) {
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

    DIMWISE_INLINE V at(const Moving& moving, const V& x) const {
      const V sum = slopes.value();
      if constexpr (OfProduct) {
        const auto divisor = Unbounded<V>::of(divisor_for(x));
        const V kind =
            select(is_zero(x), V(kZeroFactor), zero_if(is_finite(x), V(kInfiniteFactor)));
        const MaskOf<V> counts = kind == V(moving.term.power);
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

  Moving moving;

  template <class V>
  DIMWISE_INLINE State<V> empty() const {
    return State<V>::empty();
  }
  template <class V, class... Centre>
  DIMWISE_INLINE void add(State<V>& state, const V& slope, const Centre&... centre) const {
    state.add(moving, slope, centre...);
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
    return keep_if(is_number(x), state.at(moving, x));
  }
};

}  // namespace dimwise::DIMWISE_TARGET
