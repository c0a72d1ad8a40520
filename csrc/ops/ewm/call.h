// A statistic of the steps so far, whose weights decay. The ops are in ops/moving.
#pragma once

#include "ops/moving/call.h"

namespace dimwise {

struct EwmCall {
  Moving moving;
  Decay decay;
};

}  // namespace dimwise
