// The Python module. It calls any of dimwise's ops through the dispatcher, reading the arguments by
// the op's schema and as strictly as torch's own functions do, so it needs no code for each op.
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/DefaultDtype.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <torch/csrc/Dtype.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/autograd/python_variable.h>

#include "cpu/dispatch.h"
#include "ops/batching.h"
#include "ops/device.h"
#include "ops/routing.h"

namespace py = pybind11;

namespace dimwise {
namespace {

using Value = std::optional<c10::IValue>;

bool is_sequence(py::handle object) {
  return PyTuple_Check(object.ptr()) || PyList_Check(object.ptr());
}

Value read_integer(py::handle object) {
  if (PyBool_Check(object.ptr()) || !PyIndex_Check(object.ptr())) return std::nullopt;
  if (THPVariable_Check(object.ptr()) &&
      !at::isIntegralType(THPVariable_Unpack(object.ptr()).scalar_type(), /*includeBool=*/false)) {
    return std::nullopt;
  }
  const int64_t value = PyNumber_AsSsize_t(object.ptr(), PyExc_ValueError);
  if (value == -1 && PyErr_Occurred()) throw py::error_already_set();
  return value;
}

Value read_number(py::handle object) {
  PyObject* const raw = object.ptr();
  if (PyFloat_Check(raw)) return PyFloat_AS_DOUBLE(raw);
  if (PyBool_Check(raw)) return int64_t{raw == Py_True};
  if (PyLong_Check(raw)) return read_integer(object);
  if (PyComplex_Check(raw)) {
    return c10::complex<double>(PyComplex_RealAsDouble(raw), PyComplex_ImagAsDouble(raw));
  }
  // NumPy's scalars and 0-dim tensors, unless reading the value would drop a gradient.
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

Value read(py::handle object, const c10::TypePtr& type);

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
    case c10::TypeKind::BoolType:
      return PyBool_Check(object.ptr()) ? Value(object.ptr() == Py_True) : std::nullopt;
    case c10::TypeKind::NumberType:
      return read_number(object);
    case c10::TypeKind::FloatType: {
      const Value number = read_number(object);
      return number && !number->isComplexDouble() ? Value(number->toScalar().toDouble())
                                                  : std::nullopt;
    }
    case c10::TypeKind::ScalarTypeType:
      return read_dtype(object);
    default:
      return std::nullopt;
  }
}

std::string describe(const c10::TypePtr& type) {
  switch (type->kind()) {
    case c10::TypeKind::OptionalType:
      return describe(type->containedType(0)) + " or None";
    case c10::TypeKind::ListType: {
      const std::string element = describe(type->containedType(0));
      return (element == "int" ? "int or tuple of " : "tuple of ") + element + "s";
    }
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

py::object to_python(const c10::IValue& value) {
  if (value.isTensor())
    return py::reinterpret_steal<py::object>(THPVariable_Wrap(value.toTensor()));
  py::list items;
  for (const c10::IValue& item : value.toListRef()) items.append(to_python(item));
  return items;
}

class Op {
 public:
  Op(const std::string& name, const std::string& overload)
      : name_(name),
        handle_(c10::Dispatcher::singleton().findSchemaOrThrow(("dimwise::" + name).c_str(),
                                                               overload.c_str())) {}

  // Takes every argument of the schema, by position.
  py::object call(const py::tuple& arguments) const {
    HANDLE_TH_ERRORS
    const std::vector<c10::Argument>& formal = handle_.schema().arguments();
    TORCH_CHECK_TYPE(arguments.size() == formal.size(), name_, " takes ", formal.size(),
                     " arguments");
    torch::jit::Stack stack;
    stack.reserve(formal.size());
    for (size_t i = 0; i < formal.size(); ++i) {
      const py::handle given = PyTuple_GET_ITEM(arguments.ptr(), i);
      Value value = read(given, formal[i].real_type());
      TORCH_CHECK_TYPE(value, name_, "(): argument '",
                       formal[i].name() == "self" ? "input" : formal[i].name(), "' must be ",
                       describe(formal[i].real_type()), ", not ", describe(given));
      stack.push_back(std::move(*value));  // NOLINT(bugprone-unchecked-optional-access)
    }
    {
      const py::gil_scoped_release released;
      handle_.callBoxed(stack);
    }
    if (stack.size() == 1) return to_python(stack[0]);
    py::tuple results(stack.size());
    for (size_t i = 0; i < stack.size(); ++i) results[i] = to_python(stack[i]);
    return results;
    END_HANDLE_TH_ERRORS_PYBIND
  }

 private:
  std::string name_;
  c10::OperatorHandle handle_;
};

}  // namespace
}  // namespace dimwise

PYBIND11_MODULE(_C, module) {
  using dimwise::Op;
  py::class_<Op>(module, "Op", py::module_local())
      .def(py::init<const std::string&, const std::string&>())
      .def("call", &Op::call);

  dimwise::find_vmap_level_with([] {
    const py::gil_scoped_acquire held;
    return py::module_::import("torch._C._functorch").attr("current_level")().cast<int64_t>();
  });

  module.def("reduced_shape", [](const std::vector<int64_t>& shape,
                                 const std::optional<std::vector<int64_t>>& dims, bool keepdim) {
    HANDLE_TH_ERRORS
    const dimwise::DimSet set = dimwise::wrap_dims(
        "reduced_shape", dims.value_or(std::vector<int64_t>()), std::ssize(shape));
    const at::SymDimVector sizes =
        dimwise::reduced_sizes(c10::fromIntArrayRefSlow(shape), dims ? set : ~set, keepdim);
    return c10::asIntArrayRefUnchecked(sizes).vec();
    END_HANDLE_TH_ERRORS_PYBIND
  });

  module.def("substitute_cpu_kernels", [](uintptr_t address) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): it comes from ctypes
    dimwise::substitute_cpu_kernels(reinterpret_cast<const dimwise::Kernels*>(address));
  });

  module.def("routable_ops", dimwise::routable_ops);
  module.def("route",
             [](const std::vector<std::string>& ops, const std::vector<std::string>& names) {
               std::vector<c10::DeviceType> devices;
               devices.reserve(names.size());
               for (const std::string& name : names) devices.push_back(c10::Device(name).type());
               dimwise::route(ops, devices);
             });

  module.attr("has_cuda_kernels") = dimwise::has_cuda_kernels();
  module.attr("instruction_set") = dimwise::active_instruction_set().name;
  py::list available;
  for (const auto& set : dimwise::available_instruction_sets()) available.append(set.name);
  module.attr("available_instruction_sets") = available;
}
