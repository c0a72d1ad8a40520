// Puts together a GPU's accumulators for a summary and an element type, with their dense paths, and
// hands them to the window engine: for results, for indices, or for the whole of a gradient.
#pragma once

#include "cuda/window/engine.h"
#include "cuda/window/picks.h"
#include "ops/rolling/dense.h"
#include "ops/zscore/accumulator.h"

namespace dimwise::DIMWISE_TARGET {

// The slopes of a result that is one of its elements, as scatter_picks() takes them: the gradient,
// and the element's index plus 1. A result with too few values names its element all the same, so
// that the results which pick one element are adjacent. The dense path names none for such a
// result, which is safe only because it then takes every stretch of the call: an element with two
// runs would be written twice.
template <class S, class T>
struct PickInWindow : SummaryAccumulator<S, T, true> {
  using Outputs = Types<double, double>;

  double first;  // The offset of a window's first step from its result.

  template <int K, class V>
  DIMWISE_INLINE V finish(const StateOf<S, V>& state, const V& grad, const V& position) const {
    const V index = state.value(this->spec);
    if (K == 0) return zero_if(index < V(0), keep_if(this->template has_enough<V>(state), grad));
    return zero_if(index < V(0), index + max(position + V(first), V(0)) + V(1));
  }
};

// The dense paths of sums, variances and extremes are also compiled for 16-bit floats.
template <class S>
inline constexpr bool has_dense_results =
    HasNoCentre<S> || IsVariance<S> || std::is_same_v<S, Maximum>;

template <class S, class T>
void slide_results_as(const RollingCall& call, const Plan& plan, Context& context) {
  using A = StatisticOf<S, T, true>;
  const auto& [spec, window] = call;
  const A general{{spec}};
  const auto start = [&](const auto& accumulator) {
    slide(accumulator, call.window, plan, context);
  };
  if constexpr (IsVariance<S>) {
    using Var = BalancedMoments<WithDensePath<A, DenseVarianceResults<S, T, false>>>;
    using Std = BalancedMoments<WithDensePath<A, DenseVarianceResults<S, T, true>>>;
    spec.statistic == Statistic::Std ? start(Std{{general, {spec, window}}})
                                     : start(Var{{general, {spec, window}}});
  } else if constexpr (std::is_same_v<S, Maximum>) {
    start(WithDensePath<A, DenseExtreme<S, T>>{general, {spec, window}});
  } else if constexpr (has_dense_results<S>) {
    start(WithDensePath<A, DenseTotals<S, T>>{general, {{spec, window}}});
  } else {
    start(general);
  }
}

template <class S, class T>
void slide_results(const RollingCall& call, const Plan& plan, Context& context) {
  if constexpr (IsVariance<S>) {
    using A = BalancedMoments<WithDensePath<ZScoreOf<S, T, true>, DenseZScores<S, T>>>;
    if (call.spec.statistic == Statistic::ZScore)
      return slide(A{{{{call.spec}}, {call.spec, call.window}}}, call.window, plan, context);
  }
  if constexpr (has_dense_results<S> && !is_double_precision<T>) {
    const DType dtype = plan.operands[kResult].dtype;
    if (dtype == call.spec.dtype && dtype == DType::Half)
      return slide_results_as<S, Half>(call, plan, context);
    if (dtype == call.spec.dtype && dtype == DType::BFloat16)
      return slide_results_as<S, BFloat16>(call, plan, context);
  }
  slide_results_as<S, T>(call, plan, context);
}

template <class T>
void slide_indices(const RollingCall& call, const Plan& plan, Context& context) {
  using A = Retyped<IndexInWindow<IndexedMaximum>, T, int64_t>;
  const A general{{{{call.spec}}, double(call.window.first)}};
  slide(WithDensePath<A, DenseExtreme<IndexedMaximum, T>>{general, {call.spec, call.window}},
        call.window, plan, context);
}

// The two accumulators of each term of a gradient, as slide_adjoint() takes them.
template <class Slopes, class Sums>
struct RollingTerms {
  static constexpr int kMostTerms = 4;

  Slopes any_slopes;
  Sums any_sums;
  int count = 0;
  Term terms[kMostTerms]{};

  // The terms that correct the rounding of a centre matter only in float64.
  RollingTerms(const Slopes& slopes, const Sums& sums) : any_slopes(slopes), any_sums(sums) {
    for (const Term& term : row_of(sums.spec.statistic).terms) {
      if (sums.spec.dtype == DType::Double || !term.corrects_rounding) terms[count++] = term;
    }
  }

  DIMWISE_INLINE Slopes slopes(int k) const {
    Slopes own = any_slopes;
    own.spec.term = terms[k];
    if constexpr (requires { own.dense.corrects_rounding; })
      own.dense.corrects_rounding = terms[k].corrects_rounding;
    return own;
  }
  DIMWISE_INLINE Sums sums(int k) const {
    Sums own = any_sums;
    own.spec.term = terms[k];
    return own;
  }
  DIMWISE_INLINE bool reads_other(int k) const { return terms[k].reads_other; }
};

// The form of the gradient of the statistics that use this state.
constexpr GradientForm gradient_form_of(StateKind state) {
  for (const StatisticRow& row : kStatistics) {
    if (row.state == state && (row.extents & kRolling) && row.gradient != GradientForm::None)
      return row.gradient;
  }
  return GradientForm::None;
}

// The kind of state chose the summary S and the element type U, for a call whose elements are T.
template <GradientForm Form, class S, class U, class T>
void slide_gradient(const RollingGradientCall& call, const Plan& plan, Context& context) {
  using enum GradientForm;
  StatisticSpec spec = call.spec;
  spec.pass = Form == OneElement ? Pass::Indices : Pass::Slopes;
  const WindowBounds& window = call.window;
  const auto start = [&](const auto& slopes, const auto& sums) {
    slide_adjoint(RollingTerms(slopes, sums), window, plan, context);
  };
  using Slopes = SlopesOf<S, U, true>;

  if constexpr (Form == OneElement && IsExtreme<S>) {
    using A = WithDensePath<PickInWindow<S, T>, DenseExtreme<S, T>>;
    scatter_picks(A{{{spec}, double(window.first)}, {spec, window}}, window, plan, context);
  } else if constexpr (Form == OneElement) {
    scatter_picks(PickInWindow<S, U>{{spec}, double(window.first)}, window, plan, context);
  } else if constexpr (Form == Constant) {
    using Counts = Totals<ScaledFor<float>>;  // No slope depends on the sum, so it needs no care.
    using Terms = ConstantTerms<ScaledFor<double>>;
    start(WithDensePath<SlopesOf<Counts, U, true>, DenseTotalSlopes<Counts, U>>{{{spec}},
                                                                                {{spec, window}}},
          WithDensePath<GradientOf<Terms, U>, DenseConstantGradient<Terms, U>>{{spec}, {}});
  } else if constexpr (Form == Linear) {
    using Terms = PowerTerms<ScaledFor<U>, 1>;
    const BalancedMoments<WithDensePath<Slopes, DenseVarianceSlopes<S, U>>> slopes{
        {{{spec}}, {spec, window}}};
    if constexpr (is_double_precision<U>) {
      start(slopes, GradientOf<Terms>{spec});
    } else {
      start(slopes, WithDensePath<GradientOf<Terms, U>, DenseLinearGradient<Terms>>{{spec}, {}});
    }
  } else if constexpr (Form == Bilinear || Form == Cubic) {
    start(Slopes{{spec}}, GradientOf<PowerTerms<ScaledFor<double>, Form == Cubic ? 3 : 1>>{spec});
  } else {
    static_assert(Form == Product || Form == Exponential);
    start(Slopes{{spec}}, GradientOf<ScaledTerms<Form == Product>>{spec});
  }
}

template <class Kind, class T>
void slide_gradient_of(const RollingGradientCall& call, const Plan& plan, Context& context) {
  constexpr GradientForm kForm = gradient_form_of(Kind::kState);
  constexpr Pass kPass = kForm == GradientForm::OneElement ? Pass::Indices : Pass::Slopes;
  Kind::template with_summary<kRolling, kPass, T>(call.spec, [&]<class S, class U>() {
    slide_gradient<gradient_form_of(Kind::kState), S, U, T>(call, plan, context);
  });
}

inline void slide_moving(const RollingCall& call, const Plan& plan, Context& context) {
  const StatisticSpec& spec = call.spec;
  if (spec.pass == Pass::Results) {
    return with_summary<kRolling, Pass::Results>(
        spec, [&]<class S, class T>() { slide_results<S, T>(call, plan, context); });
  }
  if (spec.pass != Pass::Indices) no_kernel();
  if (is_integral(spec.dtype)) {
    using A = Retyped<OfIntegerBits<IndexInWindow<IndexedMaximumOf<2>>>, double, int64_t>;
    return slide(A{{{{{spec}}, double(call.window.first)}}}, call.window, plan, context);
  }
  const DType dtype = plan.operands[kInput].dtype;
  const bool fits_float = dtype == DType::Float || size_of(dtype) <= 2;
  fits_float ? slide_indices<float>(call, plan, context)
             : slide_indices<double>(call, plan, context);
}

inline Coverage differentiate_windows(const RollingGradientCall& call, const Plan& plan,
                                      Context& context) {
  with_state_kind(call.spec.statistic, [&]<class Kind>(Kind /*tag*/) {
    with_precision(call.spec, [&]<class T>() { slide_gradient_of<Kind, T>(call, plan, context); });
  });
  return Coverage::All;
}

}  // namespace dimwise::DIMWISE_TARGET
