// Conversions between Python objects and the dispatcher's values. An argument is read by the type
// that its schema gives it, as strictly as torch's own functions read theirs, so no op needs
// binding code of its own.
#pragma once

#include <ATen/core/ivalue.h>
#include <pybind11/pybind11.h>

namespace dimwise {

namespace py = pybind11;

using Value = std::optional<c10::IValue>;

// Returns the object as a value of `type`, or nothing if it is not of that type.
Value read(py::handle object, const c10::TypePtr& type);

// These three serve error messages. exceeds_int64() says whether the object is, or holds, an int
// outside the range of int64.
bool exceeds_int64(py::handle object);
std::string describe(const c10::TypePtr& type);
std::string describe(py::handle object);

// Returns one result as a tensor, and several as a tuple. The tuple is of the struct sequence
// `type`, if that is given.
py::object to_python(c10::ArrayRef<c10::IValue> results, PyTypeObject* type = nullptr);

// Returns the name that the public functions use for a schema's argument.
inline std::string python_name(const std::string& argument) {
  return argument == "self" ? "input" : argument;
}

}  // namespace dimwise
