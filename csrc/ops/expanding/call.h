// A statistic of the steps so far. The ops are in ops/moving.
#pragma once

#include "ops/moving/call.h"

namespace dimwise {

struct ExpandingCall {
  Moving moving;
};

}  // namespace dimwise
