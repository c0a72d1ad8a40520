// The calls that the selection kernels take, for the medians, quantiles and k-th values of whole
// slices, of groups and of windows.
#pragma once

#include "core/context.h"
#include "core/groups.h"
#include "core/ranking.h"

namespace dimwise {

// A whole slice is one group, which needs no offsets.
struct SelectCall {
  Groups groups;
  Ranking ranking;
};

// It takes one `q`, so its results have no layers.
struct SlidingSelectCall {
  Ranking ranking;
  WindowBounds window;
};

}  // namespace dimwise
