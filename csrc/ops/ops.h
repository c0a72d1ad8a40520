// The header that a C++ program includes to call dimwise, as in dimwise::cumsum(x, 0). The
// functions are declared a layer below, because the derivative formulas in glue/ call them too.
#pragma once

#include "glue/call/functions.h"
