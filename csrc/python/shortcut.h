// The way from a public function straight to its op, for a call with nothing but ordinary tensors
// and numbers. On a small tensor, the Python that any other call needs would take half of the time.
#pragma once

#include "python/values.h"

namespace dimwise {

// Gives a function of (args, kwargs), which returns the op's results, or None if it has done
// nothing and the call must go the long way. `parameters` are those of the public function, and the
// first `positional` can be given by position. `result_type` is a struct sequence, or None.
py::object make_shortcut(const std::string& op, const py::tuple& parameters, size_t positional,
                         const py::object& result_type);

}  // namespace dimwise
