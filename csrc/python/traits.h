// Hands the registry of ops and the table of statistics to Python, as lists of dicts.
#pragma once

#include "python/values.h"

namespace dimwise {

// For each overload, the fields of the Python class Traits.
py::list traits_of_operators();
// For each row of stats/table.h, in order, the fields of the Python class Statistic.
py::list statistics();

}  // namespace dimwise
