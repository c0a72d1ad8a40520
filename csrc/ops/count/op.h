#pragma once

#include "glue/call/device.h"

namespace dimwise {

// Runs a count of self's elements, for any op that comes down to one.
void launch_count(CountCall::Question question, const Tensor& self, Plan& plan, Device& device);

}  // namespace dimwise
