// The scan accumulators that turn a line into its running log(sum(exp(x))), or into the derivatives
// of that. An element costs one exp and one log1p.
#pragma once

#include "stats/log_sum_exp.h"

namespace dimwise::DIMWISE_TARGET {

// The states after two consecutive steps, in float32 lanes.
template <class Narrow>
struct NarrowLogSums {
  Narrow lead, rest;

  DIMWISE_INLINE Narrow value() const { return add_log1p_f32(lead, rest); }
};

template <class T>
struct RunningLogSumExp : LogSumExp<T> {
  using Base = LogSumExp<T>;
  using Outputs = Types<T>;
  static constexpr double kIdentity = -kInfinity;

  template <int, class V>
  DIMWISE_INLINE V finish(const StateOf<Base, V>& state) const {
    if constexpr (is_double_precision<T>) {
      return Base::template finish<0, V>(state);
    } else {
      return widened(add_log1p_f32(narrowed(state.lead), narrowed(state.rest.high)), 0);
    }
  }

  static constexpr int kCheckpointNumbers = 2;
  DIMWISE_INLINE double checkpoint(const StateOf<Base>& state, int k) const {
    return k == 0 ? state.lead : state.rest.value();
  }

  // Takes two steps at once, with the same results as add() and finish() on each. See
  // cpu/scan/columns.h.
  template <class S, class Narrow>
    requires(!is_double_precision<T>)
  DIMWISE_INLINE NarrowLogSums<Narrow> step_twice(S& state, const Narrow& x) const {
    const Narrow leads = narrowed(state.lead);
    // The fast path needs no change of lead. Nothing overtakes a lead of +inf, so an equal x is
    // replaced by 0 to avoid inf - inf. A NaN may take the fast path too, since it reaches the sum.
    const Narrow safe_x = zero_if((leads == Narrow(INFINITY)) & (x == leads), x);
    if (all((safe_x - leads < Narrow(1)) | is_nan(x))) {
      const Narrow terms = scaled_exp_f32(safe_x, leads);
      const auto between = this->plus_narrow(state.rest.high, terms, 0);
      state.rest.high = this->plus_narrow(between, terms, 1);
      return {leads, narrowed(between, state.rest.high)};
    }
    this->add(state, widened(x, 0));
    const S between = state;
    this->add(state, widened(x, 1));
    return {narrowed(between.lead, state.lead), narrowed(between.rest.high, state.rest.high)};
  }
};

#ifdef DIMWISE_GPU
// For narrow types, a GPU thread steps through its stretch in float32, with no branch.
template <class T>
  requires sums_runs_in_float<T>
struct RunningLogSumExp<T> : LogSumExp<T> {
  using Outputs = Types<T>;
  static constexpr double kIdentity = -kInfinity;
  static constexpr bool kIsSlow = false;
  static constexpr auto kUnit = float(1 / kExpScaleF32);

  struct Cursor {
    // `rest` is scaled by kExpScaleF32, and so is its Kahan `compensation`.
    float lead, rest, compensation;
  };

  template <class V>
  DIMWISE_INLINE Cursor resume(const StateOf<LogSumExp<T>>& before) const {
    return {float(before.lead), float(before.rest.high * kExpScaleF32), 0};
  }
  DIMWISE_INLINE void step(Cursor& cursor, double element) const {
    const auto x = float(element);
    const float gap = gap_to_lead(x, cursor.lead);
    const bool overtakes = gap > 1;
    const float term = scaled_exp_f32(overtakes ? -gap : gap, 0.f);
    const float due = term - cursor.compensation, sum = cursor.rest + due;
    cursor.lead = overtakes ? x : cursor.lead;
    cursor.compensation = overtakes ? 0 : (sum - cursor.rest) - due;
    cursor.rest = overtakes ? mul_add(cursor.rest * kUnit, term, term) : sum;
  }
  template <int, class V>
  DIMWISE_INLINE V read(const Cursor& cursor) const {
    return add_log1p_f32(cursor.lead, cursor.rest * kUnit);
  }

  static constexpr int kCheckpointNumbers = 2;
  DIMWISE_INLINE double checkpoint(const Cursor& cursor, int k) const {
    return k == 0 ? cursor.lead : (double(cursor.rest) - cursor.compensation) * kUnit;
  }
};
#endif

// The complex logarithm has many branches. As in torch, each step takes the branch nearest to
// whichever of its two operands has the larger real part. So the state carries the latest result as
// well as the sum.
template <>
struct RunningLogSumExp<Complex128> {
  using Inputs = Types<Complex128>;
  using Outputs = Inputs;
  using Lane = Complex128;
  static constexpr bool kOrdered = true, kIsSlow = true;
  static constexpr double kIdentity = -kInfinity;

  template <class V>
  struct State {
    StateOf<LogSumExp<V>> sum;
    V result;
  };

  LogSumExp<Lane> principal{};

  template <class V>
  DIMWISE_INLINE State<V> empty() const {
    return {principal.empty<V>(), {-kInfinity, 0}};
  }
  template <class V>
  DIMWISE_OUTLINE void add(State<V>& state, V x) const {
    if (is_nan(x.re) || !is_finite(x.im)) x = {kNan, kNan};
    const bool is_first = state.sum.lead == -kInfinity && !is_nan(state.result) && is_finite(x.re);
    principal.add(state.sum, x);
    is_first ? void(state.result = x) : choose_branch(state, x);
  }
  template <class V>
  DIMWISE_OUTLINE void merge(State<V>& state, const State<V>& later) const {
    principal.merge(state.sum, later.sum);
    choose_branch(state, later.result);
  }
  template <int, class V>
  DIMWISE_INLINE V finish(const State<V>& state) const {
    return state.result;
  }

  static constexpr int kCheckpointNumbers = 2;
  DIMWISE_INLINE Lane checkpoint(const State<Lane>& state, int k) const {
    return k == 0 ? Lane{state.sum.lead, 0} : state.sum.rest.value();
  }

 private:
  template <class V>
  DIMWISE_INLINE void choose_branch(State<V>& state, const V& added) const {
    if (added.re == -kInfinity) return;
    constexpr double kTwoPi = 0x1.921fb54442d18p2;
    const double phase = added.re < state.result.re ? state.result.im : added.im;
    state.result = principal.finish<0, V>(state.sum);
    state.result.im = mul_add(::rint((phase - state.result.im) / kTwoPi), kTwoPi, state.result.im);
  }
};

// Gives the derivatives of each result y[t] of logcumsumexp: `own` by x[t], and `earlier` by
// y[t-1]. linearised.h derives them. They are computed from the lead and the rest, since a rounded
// y can be too coarse to give them.
template <class T>
struct Shares : LogSumExp<T> {
  using Base = LogSumExp<T>;
  using Outputs = Types<T, T>;

  template <class V>
  struct Cursor {
    StateOf<Base, V> sum;
    V own, earlier;
  };

  bool is_rough;  // as in SharesCall

  template <class V>
  DIMWISE_INLINE Cursor<V> resume(const StateOf<Base, V>& before) const {
    return {before, constant<V>(0), constant<V>(0)};
  }
  template <class V>
  DIMWISE_INLINE void step(Cursor<V>& cursor, const V& x) const {
    auto& sum = cursor.sum;
    const V one = constant<V>(1), old_sum = one + sum.rest.value();
    const Component<V> old_lead = sum.lead;
    if constexpr (!is_complex<T>) {
      // If the lead stays, one exponential serves both the sum and the share.
      if (const V ahead = x - sum.lead; all(ahead <= one)) {
        const V term = is_rough ? keep_if(ahead > V(-150), exp<false>(ahead)) : exp<true>(ahead);
        sum.rest.add(term);
        const V unit = one / (one + sum.rest.value());
        cursor.own = term * unit, cursor.earlier = old_sum * unit;
        return;
      }
    }
    this->add(sum, x);
    const V unit = one / (one + sum.rest.value());
    cursor.own =
        zero_if(real(x) == Component<V>(-kInfinity), exp<true>(gap_to_lead(x, sum.lead)) * unit);
    cursor.earlier = old_sum * unit;
    if (any(old_lead != sum.lead))
      cursor.earlier = cursor.earlier * exp<true>(gap_to_lead(old_lead, sum.lead));
  }
  template <int K, class V>
  DIMWISE_INLINE V read(const Cursor<V>& cursor) const {
    return K == 0 ? cursor.own : cursor.earlier;
  }
};

}  // namespace dimwise::DIMWISE_TARGET
