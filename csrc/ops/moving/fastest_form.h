// Puts an accumulator that has a plain path (core/plain_scan.h) in the place of a general one of
// expanding or ewm.
#pragma once

#include "ops/moving/plain_scans.h"

#ifdef DIMWISE_GPU
#include "cuda/scan/plain_stretch.h"
#else
#include "ops/moving/ewm_rows_cpu.h"
#endif

namespace dimwise::DIMWISE_TARGET {

// This overload serves wherever there is no more specific one.
template <class A>
A fastest_form(const A& general) {
  return general;
}

template <class Policy>
auto fastest_form(const StatisticOf<Totals<Policy>, float, false>& general) {
  return MomentResults<ExpandingMoments<float, 1>>{{{general.spec}}};
}
template <class Policy>
auto fastest_form(const StatisticOf<MomentsOf<Policy, 2>, float, false>& general) {
  return MomentResults<ExpandingMoments<float, 2>>{{{general.spec}}};
}

template <class Policy>
auto fastest_form(const EwmAccumulator<MomentsOf<Policy, 2, 1, true>, float>& general) {
  return MomentResults<EwmMoments<float, 2>>{{{general.spec}, general.decay}};
}

#ifdef DIMWISE_GPU
inline auto fastest_form(const StatisticOf<Maximum, float, false>& general) {
  return ExpandingExtreme<float>{general};
}
template <class Policy>
auto fastest_form(const EwmAccumulator<Totals<Policy>, float>& general) {
  return MomentResults<EwmMoments<float, 1>>{{{general.spec}, general.decay}};
}
#else
template <class Policy>
auto fastest_form(const EwmAccumulator<Totals<Policy>, float>& general) {
  return NarrowEwmRows{{{{general.spec}, general.decay}}};
}
template <class S>
  requires(S::kInputs == 1)
auto fastest_form(const EwmAccumulator<S, double>& general) {
  if constexpr (HasNoCentre<S> && kFusesMulAdd) {
    return WideEwmRows<S>{{general}};
  } else {
    return PlainEwm<S>{general};
  }
}
#endif

}  // namespace dimwise::DIMWISE_TARGET
