// The calls for the z-scores of whole slices and for their gradient. Those of the extents run in
// the extents' own kernels.
#pragma once

#include "core/context.h"
#include "stats/spec.h"

namespace dimwise {

// ZScoreOfSlice in map.h lists the parameters.
struct ZScoreCall {
  DType dtype;
  double correction, eps, filler;
};

// ZScoreTotals in ops/group/zscore.h lists the statistics, which are the parameters of the map.
struct ZScoreTotalsCall {
  StatisticSpec spec;
};
struct ZScoreGradientCall {
  DType dtype;
};

}  // namespace dimwise
