// The registry, as Python reads it.
#pragma once

#include "python/values.h"

namespace dimwise {

// For each overload, the fields of dimwise._registry.Traits.
py::list traits_of_operators();

}  // namespace dimwise
