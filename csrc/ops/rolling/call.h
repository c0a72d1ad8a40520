// A statistic of each window. The ops are in ops/moving.
#pragma once

#include "ops/moving/call.h"

namespace dimwise {

struct RollingCall {
  Moving moving;
  WindowBounds window;
};

}  // namespace dimwise
