// Converts a Python object to an IValue of a schema's type, describes both for error messages, and
// converts an op's results back to Python objects.
#include "python/values.h"

#include <torch/csrc/Dtype.h>
#include <torch/csrc/autograd/python_variable.h>
#include <torch/csrc/utils/pybind.h>
#include <torch/csrc/utils/python_symnode.h>

namespace dimwise {
namespace {

bool is_sequence(py::handle object) {
  return PyTuple_Check(object.ptr()) || PyList_Check(object.ptr());
}

Value read_integer(py::handle object) {
  if (PyBool_Check(object.ptr()) || !PyIndex_Check(object.ptr())) return std::nullopt;
  if (THPVariable_Check(object.ptr()) &&
      !at::isIntegralType(THPVariable_Unpack(object.ptr()).scalar_type(), /*includeBool=*/false)) {
    return std::nullopt;
  }
  int overflows = 0;
  const int64_t value = PyLong_AsLongLongAndOverflow(object.ptr(), &overflows);
  if (value == -1 && PyErr_Occurred()) throw py::error_already_set();
  return overflows ? std::nullopt : Value(value);
}

Value read_number(py::handle object) {
  PyObject* const raw = object.ptr();
  if (PyFloat_Check(raw)) return PyFloat_AS_DOUBLE(raw);
  if (PyBool_Check(raw)) return int64_t{raw == Py_True};
  if (PyLong_Check(raw)) return read_integer(object);
  if (PyComplex_Check(raw)) {
    return c10::complex<double>(PyComplex_RealAsDouble(raw), PyComplex_ImagAsDouble(raw));
  }
  // NumPy scalars and 0-dim tensors count as numbers, unless reading the value would drop a
  // gradient.
  if (!py::getattr(object, "ndim", py::none()).equal(py::int_(0)) ||
      py::getattr(object, "requires_grad", py::bool_(false)).cast<bool>()) {
    return std::nullopt;
  }
  const py::object item = object.attr("item")();
  return py::hasattr(item, "ndim") ? read_number(py::float_(item)) : read_number(item);
}

Value read_dtype(py::handle object) {
  if (THPDtype_Check(object.ptr())) return reinterpret_cast<THPDtype*>(object.ptr())->scalar_type;
  const std::pair<PyTypeObject*, at::ScalarType> builtins[] = {
      {&PyFloat_Type, at::kDouble},
      {&PyLong_Type, at::kLong},
      {&PyBool_Type, at::kBool},
      {&PyComplex_Type, at::kComplexDouble}};
  for (const auto& [type, dtype] : builtins) {
    if (object.ptr() == reinterpret_cast<PyObject*>(type)) return dtype;
  }
  return std::nullopt;
}

Value read_list(py::handle object, const c10::TypePtr& element) {
  const bool one_dim = element->kind() == c10::TypeKind::IntType && !is_sequence(object);
  if (!one_dim && !is_sequence(object)) return std::nullopt;
  c10::impl::GenericList list(element);
  for (const py::handle item :
       one_dim ? py::make_tuple(object) : py::tuple(py::reinterpret_borrow<py::object>(object))) {
    Value value = read(item, element);
    if (!value) return std::nullopt;
    list.push_back(std::move(*value));
  }
  return list;
}

}  // namespace

Value read(py::handle object, const c10::TypePtr& type) {
  switch (type->kind()) {
    case c10::TypeKind::TensorType:
      return THPVariable_Check(object.ptr()) ? Value(THPVariable_Unpack(object.ptr()))
                                             : std::nullopt;
    case c10::TypeKind::OptionalType:
      return object.is_none() ? Value(c10::IValue()) : read(object, type->containedType(0));
    case c10::TypeKind::ListType:
      return read_list(object, type->containedType(0));
    case c10::TypeKind::IntType:
      return read_integer(object);
    case c10::TypeKind::SymIntType:
      return torch::is_symint(object) ? Value(object.cast<c10::SymInt>()) : read_integer(object);
    case c10::TypeKind::BoolType:
      return PyBool_Check(object.ptr()) ? Value(object.ptr() == Py_True) : std::nullopt;
    case c10::TypeKind::NumberType:
      return read_number(object);
    case c10::TypeKind::FloatType: {
      const Value number = read_number(object);
      return number && !number->isComplexDouble() ? Value(number->toScalar().toDouble())
                                                  : std::nullopt;
    }
    case c10::TypeKind::StringType:
      return PyUnicode_Check(object.ptr()) ? Value(object.cast<std::string>()) : std::nullopt;
    case c10::TypeKind::ScalarTypeType:
      return read_dtype(object);
    default:
      return std::nullopt;
  }
}

bool exceeds_int64(py::handle object) {
  if (is_sequence(object)) return std::any_of(object.begin(), object.end(), exceeds_int64);
  return PyLong_CheckExact(object.ptr()) && !read_integer(object);
}

std::string describe(const c10::TypePtr& type) {
  switch (type->kind()) {
    case c10::TypeKind::OptionalType:
      return describe(type->containedType(0)) + " or None";
    case c10::TypeKind::ListType: {
      const std::string element = describe(type->containedType(0));
      return (element == "int" ? "int or tuple of " : "tuple of ") + element + "s";
    }
    case c10::TypeKind::SymIntType:
      return "int";
    case c10::TypeKind::NumberType:
      return "number";
    case c10::TypeKind::ScalarTypeType:
      return "torch.dtype";
    default:
      return type->str();
  }
}

std::string describe(py::handle object) {
  std::string text = Py_TYPE(object.ptr())->tp_name;
  if (!is_sequence(object)) return text;
  const char* separator = " of ";
  for (const py::handle item : object) text += std::exchange(separator, ", ") + describe(item);
  return text;
}

py::object to_python(c10::ArrayRef<c10::IValue> results, PyTypeObject* type) {
  const auto owned = [](PyObject* object) {
    if (!object) throw py::error_already_set();
    return py::reinterpret_steal<py::object>(object);
  };
  if (results.size() == 1 && results[0].isList())
    results = results[0].toListRef();
  else if (results.size() == 1)
    return owned(THPVariable_Wrap(results[0].toTensor()));
  py::object tuple = owned(type ? PyStructSequence_New(type) : PyTuple_New(std::ssize(results)));
  for (size_t i = 0; i < results.size(); ++i) {
    PyTuple_SET_ITEM(tuple.ptr(), i, to_python(results[i]).release().ptr());
  }
  return tuple;
}

}  // namespace dimwise
