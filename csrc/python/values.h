// Between Python's objects and the dispatcher's values. Arguments are read by the type that a
// schema gives them, as strictly as torch's own functions read theirs, so no op needs code of its
// own.
#pragma once

#include <ATen/core/ivalue.h>
#include <pybind11/pybind11.h>

namespace dimwise {

namespace py = pybind11;

using Value = std::optional<c10::IValue>;

// Empty if the object is not of that type.
Value read(py::handle object, const c10::TypePtr& type);

// For error messages.
bool exceeds_int64(py::handle object);  // It is, or holds, an int that is out of that range.
std::string describe(const c10::TypePtr& type);
std::string describe(py::handle object);

// One result as itself, and several as a tuple: of the struct sequence `type`, if there is one.
py::object to_python(c10::ArrayRef<c10::IValue> results, PyTypeObject* type = nullptr);

// What the public functions call a schema's argument.
inline std::string python_name(const std::string& argument) {
  return argument == "self" ? "input" : argument;
}

}  // namespace dimwise
