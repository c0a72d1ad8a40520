// The calls that the kernels of rolling, expanding and ewm take. Each gives a statistic for every
// step of a line. The kernels have folders of their own, so that they compile in parallel.
#pragma once

#include "core/context.h"
#include "stats/spec.h"

namespace dimwise {

struct RollingCall {
  StatisticSpec spec;
  WindowBounds window;
};

struct ExpandingCall {
  StatisticSpec spec;
};

// The weights of ewm.
struct Decay {
  double alpha = 0;
  bool adjusts = true;
  bool ignores_nan = false;
  double min_decay = 0;  // Lower bound on the factor by which a run of NaN scales earlier weights.
};

struct EwmCall {
  StatisticSpec spec;
  Decay decay;
};

}  // namespace dimwise
