// Exposes the derivative of max and min along a dim to other families, such as selection.
#pragma once

#include "glue/autograd/autograd.h"

namespace dimwise {

// The formula of a reduction whose results are one element of each slice and that element's index.
Formula indexed_formula();

}  // namespace dimwise
