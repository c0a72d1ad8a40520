// The call of the map that gives the z-scores of whole slices. Those of the extents run in the
// extents' own kernels.
#pragma once

#include "core/context.h"

namespace dimwise {

// ZScoreOfSlice in map.h lists the parameters.
struct ZScoreCall {
  DType dtype;
  double correction, eps, filler;
};

}  // namespace dimwise
