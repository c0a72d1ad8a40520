// Chooses the CPU's accumulators for a call of rolling, and hands them to the window engine: a
// general one with its dense one for results, or an adjoint for the whole of a gradient.
#pragma once

#include "cpu/window/adjoint.h"
#include "cpu/window/engine.h"
#include "ops/moving/gradient.h"
#include "ops/rolling/adjoints_cpu.h"
#include "ops/zscore/accumulator.h"

namespace dimwise::DIMWISE_TARGET {

// Sums about a pivot that is an outlier lose up to about 10 ulp for each element that they take in.
// A float64 window may lose 4 ulp for each of its elements. So a state that takes in at most a
// quarter of the window between merges needs no compensation.
template <class A>
struct InShortTiles : A {
  static constexpr int kFewestTiles = 4;
};
// In a shorter window, the extra merges cost more than compensation.
inline constexpr int64_t kLongWindow = 48;

// The first value of a tile is its pivot, and in a long tile of float64 too much could cancel.
template <class A>
struct InBriefTiles : A {
  static constexpr int kLongestTile = 64;
};

// An extreme computes in its elements' own type, so a vector of float32 has twice the lanes.
template <class S, class T, class Out>
struct InOwnWidth : Retyped<StatisticOf<S, T, true>, T, Out> {
  using Lane = T;
};
// float32 counts the steps of a window up to this size exactly.
inline constexpr int64_t kMostNarrowSteps = 1 << 24;

inline bool needs_complete_windows(const StatisticSpec& spec, const WindowBounds& window) {
  return spec.min_periods >= double(window.size());
}

// Calls f.template operator()<S, T>(general) with the general accumulator of Pass::Results or
// Pass::Slopes, and with its summary and element type.
template <template <class, class, bool, class...> class Accumulator, Pass P, class F>
void with_general(const RollingCall& call, const F& f) {
  with_summary<kRolling, P>(call.spec, [&]<class S, class T>() {
    if constexpr (std::is_same_v<S, MomentsOf<CompensatedFor<double>, 2>>) {
      using Lean = Accumulator<MomentsOf<ScaledFor<double>, 2>, double, true>;
      if (call.window.size() >= kLongWindow)
        return f.template operator()<S, T>(InShortTiles<Lean>{{{call.spec}}});
    }
    const Accumulator<S, T, true> general{{call.spec}};
    if constexpr (is_double_precision<T> && !HasNoCentre<S> && !IsExtreme<S>) {
      f.template operator()<S, T>(InBriefTiles<Accumulator<S, T, true>>{general});
    } else {
      f.template operator()<S, T>(general);
    }
  });
}

// Runs the general accumulator of summary S, and its dense one if that suits the call.
template <class S, class T>
void slide_statistic(const auto& general, const RollingCall& call, const Plan& plan,
                     Context& context) {
  const auto& [spec, window] = call;
  std::optional<double> filler;
  if (needs_complete_windows(spec, window)) filler = spec.pass == Pass::Indices ? -1 : kNan;
  if constexpr (exists<DenseFor<S, T>>) {
    if (has_dense_results(spec, window))
      return slide(general, DenseFor<S, T>(spec, window), window, plan, context, filler);
  }
  slide(general, window, plan, context, filler);
}

template <class T>
void slide_z_scores(const RollingCall& call, const Plan& plan, Context& context) {
  const auto& [spec, window] = call;
  using General = ZScoreOf<MomentsOf<CompensatedFor<T>, 2>, T, true>;
  const std::conditional_t<is_double_precision<T>, InBriefTiles<General>, General> general{
      General{{spec}}};
  std::optional<double> filler;
  if (needs_complete_windows(spec, window)) filler = kNan;
  has_dense_results(spec, window)
      ? slide(general, ZScoreOfWindow<T>(spec, window), window, plan, context, filler)
      : slide(general, window, plan, context, filler);
}

inline void slide_results(RollingCall call, const Plan& plan, Context& context) {
  if (call.window.size() > kMostNarrowSteps) call.spec.dtype = DType::Double;
  if (call.spec.statistic == Statistic::ZScore)
    return with_precision(call.spec, [&]<class T>() { slide_z_scores<T>(call, plan, context); });
  with_general<StatisticOf, Pass::Results>(call, [&]<class S, class T>(const auto& general) {
    if constexpr (IsExtreme<S>) {
      slide_statistic<S, T>(InOwnWidth<S, T, T>{{general}}, call, plan, context);
    } else {
      slide_statistic<S, T>(general, call, plan, context);
    }
  });
}

inline void slide_indices(const RollingCall& call, const Plan& plan, Context& context) {
  const auto start = [&]<class S, class T>() {
    slide_statistic<S, T>(InOwnWidth<S, T, int64_t>{{{{call.spec}}}}, call, plan, context);
  };
  if (is_integral(call.spec.dtype)) {
    using S = IndexedMaximumOf<2>;
    using A = Retyped<OfIntegerBits<StatisticOf<S, double, true>>, double, int64_t>;
    return slide_statistic<S, double>(A{{{{call.spec}}}}, call, plan, context);
  }
  const DType dtype = plan.operands[kInput].dtype;
  with_summary<kRolling, Pass::Indices>(call.spec, [&]<class S, class>() {
    if constexpr (IsExtreme<S>) {
      if ((dtype == DType::Float || size_of(dtype) <= 2) && call.window.size() <= kMostNarrowSteps)
        return start.template operator()<S, float>();
    }
    start.template operator()<S, double>();
  });
}

inline void slide_moving(const RollingCall& call, const Plan& plan, Context& context) {
  const StatisticSpec& spec = call.spec;
  const auto start = [&](const auto& accumulator) {
    slide(accumulator, call.window, plan, context);
  };

  if (spec.pass == Pass::Results) return slide_results(call, plan, context);
  if (spec.pass == Pass::Indices) return slide_indices(call, plan, context);
  if (spec.pass == Pass::Slopes) {
    return with_general<SlopesOf, Pass::Slopes>(
        call, [&]<class, class>(const auto& slopes) { start(slopes); });
  }
  const auto sum = [&]<class Terms>(Terms /*tag*/) { start(GradientOf<Terms>{spec}); };
  with_terms(spec, sum, [&] {
    if (spec.term.power > 1) return sum(PowerTerms<ScaledFor<double>, 3>{});
    with_precision(spec, [&]<class T>() {
      spec.term.power == 0 ? start(GradientOf<ConstantTerms<ScaledFor<double>>, T>{spec})
                           : start(GradientOf<PowerTerms<ScaledFor<T>, 1>, T>{spec});
    });
  });
}

inline Coverage differentiate_windows(const RollingGradientCall& call, const Plan& plan,
                                      Context& context) {
  const StatisticSpec& spec = call.spec;
  const WindowBounds& window = call.window;
  // The two ends that are left to the other passes must not meet.
  const bool is_whole = needs_complete_windows(spec, window);
  if (!has_dense_results(spec, window) || (!is_whole && 2 * window.size() > window.length))
    return Coverage::None;
  bool is_done = false;
  with_summary<kRolling, Pass::Results>(spec, [&]<class S, class T>() {
    if constexpr (exists<AdjointFor<S, T>>)
      is_done = slide_adjoint(AdjointFor<S, T>(spec, window), window, plan, context);
  });
  return !is_done ? Coverage::None : is_whole ? Coverage::All : Coverage::Interior;
}

}  // namespace dimwise::DIMWISE_TARGET
