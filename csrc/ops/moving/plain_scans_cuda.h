// Says which accumulators of expanding and ewm a GPU replaces by those of plain_scans.h. See
// fastest_form.h.
#pragma once

#include "cuda/scan/plain_stretch.h"
#include "ops/moving/plain_scans.h"

namespace dimwise::DIMWISE_TARGET {

template <class Policy>
auto fastest_form(const StatisticOf<Totals<Policy>, float, false>& general) {
  return MomentResults<ExpandingMoments<float, 1>>{{{general.spec}}};
}
template <class Policy>
auto fastest_form(const StatisticOf<MomentsOf<Policy, 2>, float, false>& general) {
  return MomentResults<ExpandingMoments<float, 2>>{{{general.spec}}};
}
inline auto fastest_form(const StatisticOf<Maximum, float, false>& general) {
  return ExpandingExtreme<float>{general};
}

template <class Policy>
auto fastest_form(const EwmAccumulator<Totals<Policy>, float>& general) {
  return MomentResults<EwmMoments<float, 1>>{{{general.spec}, general.decay}};
}
template <class Policy>
auto fastest_form(const EwmAccumulator<MomentsOf<Policy, 2, 1, true>, float>& general) {
  return MomentResults<EwmMoments<float, 2>>{{{general.spec}, general.decay}};
}

}  // namespace dimwise::DIMWISE_TARGET
