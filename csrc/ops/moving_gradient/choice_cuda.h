// Chooses the gradient for a MovingGradientCall's statistic, extent and dtype, and runs it.
#pragma once

#include "ops/moving_gradient/moments_cuda.h"
#include "ops/moving_gradient/picks.h"
#include "ops/moving_gradient/terms.h"

namespace dimwise::DIMWISE_TARGET {

// The accumulator that sums the terms of an expanding statistic with this kind of state.
template <StateKind K>
using ExpandingTerms =
    std::conditional_t<K == StateKind::Product || K == StateKind::Exponentials,
                       ScaledTerms<K == StateKind::Product>,
                       PowerTerms<CompensatedFor<double>, K == StateKind::Shape ? 3 : 1>>;

// To shorten the build, TermwiseGradient is compiled only for float64, and converts its tiles.
template <class Kind>
void rescan_termwise(const MovingGradientCall& call, const Plan& plan, Context& context) {
  constexpr StateKind kState = Kind::kState;
  StatisticSpec spec = call.spec;
  spec.pass = Pass::Slopes;
  if constexpr (is_needed(kState, kEwm, Pass::Slopes)) {
    if (const std::optional<Decay>& decay = call.decay) {
      return Kind::template with_summary<kEwm, Pass::Slopes, double>(spec, [&]<class S, class>() {
        using Sums = EwmGradient<PowerTerms<ScaledFor<double>, 1>>;
        using Gradient = TermwiseGradient<EwmSlopes<S, double>, Sums>;
        rescan(Gradient{{{spec, *decay}}, {spec, decay->adjusts}, call}, plan, context);
      });
    }
  }
  if constexpr (kState != StateKind::Totals) {
    Kind::template with_summary<kExpanding, Pass::Slopes, double>(spec, [&]<class S, class>() {
      using Gradient = TermwiseGradient<WithStepInput<SlopesOf<S, double, false>>,
                                        WithStepInput<GradientOf<ExpandingTerms<kState>>>>;
      rescan(Gradient{{{{spec}}}, {{spec}}, call}, plan, context);
    });
  }
}

inline Coverage rescan_moving(const MovingGradientCall& call, const Plan& plan, Context& context) {
  with_state_kind(call.spec.statistic, [&]<class Kind>(Kind /*tag*/) {
    with_precision(call.spec, [&]<class T>() {
      constexpr StateKind kState = Kind::kState;
      if constexpr (kState == StateKind::Extreme || kState == StateKind::Ends) {
        rescan(PickGradient<T>{{{{call.spec}}}}, plan, context);
      } else {
        const auto start = [&]<class Scan>(const Scan& scan) {
          rescan(MomentGradient<Scan>{{scan}}, plan, context);
        };
        if (!with_moment_scan<kState, T>(call, plan, start))
          rescan_termwise<Kind>(call, plan, context);
      }
    });
  });
  return Coverage::All;
}

}  // namespace dimwise::DIMWISE_TARGET
