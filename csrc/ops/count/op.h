// Lets other families run the count kernel on a tensor and a plan of their own.
#pragma once

#include "glue/call/device.h"

namespace dimwise {

// Runs a count of self's elements, for an op that is equivalent to one, such as the 0-norm.
void launch_count(CountCall::Question question, const Tensor& self, Plan& plan, Device& device);

}  // namespace dimwise
