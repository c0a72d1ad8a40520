#pragma once

#include "glue/call/arguments.h"

namespace dimwise {

// `gradient` is a composite, and so has no meta function. This raises the errors of one.
void check_gradient(const Arguments& arguments);

}  // namespace dimwise
