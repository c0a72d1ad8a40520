#pragma once

#include "glue/autograd/autograd.h"

namespace dimwise {

// For a reduction that gives one element of each slice, and its index.
Formula indexed_formula();

}  // namespace dimwise
