// The fast path from a public function straight to its op, for a call that has only ordinary
// tensors and numbers. On a small tensor, the Python code that other calls need would take half of
// the time.
#pragma once

#include "python/values.h"

namespace dimwise {

// Returns a function of (args, kwargs). That function returns the op's results, or None if it has
// done nothing and the call must take the Python path. `parameters` are the names of the public
// function's parameters, and the first `positional` of them can be given by position. `result_type`
// is a struct sequence type for several results, or None.
py::object make_shortcut(const std::string& op, const py::tuple& parameters, size_t positional,
                         const py::object& result_type);

}  // namespace dimwise
