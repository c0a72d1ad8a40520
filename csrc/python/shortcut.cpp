// Takes the args and kwargs of a public function, binds them to an overload of its op by parameter
// name, and returns the op's results, or None if no overload fits.
#include "python/shortcut.h"

#include <ATen/PythonTorchFunctionTLS.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/Dtype.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/autograd/python_variable.h>

#include "glue/forms/library.h"

namespace dimwise {
namespace {

constexpr size_t kMostParameters = 14;
// An entry is null if its parameter is left out.
using Given = std::array<PyObject*, kMostParameters>;

// Whether an argument means the same to the schema as to the public function, and so needs none of
// that function's Python code.
bool is_plain(PyObject* object, bool stands_for_tensor) {
  if (object == Py_None) return true;
  if (stands_for_tensor) {
    if (!THPVariable_CheckExact(object)) return false;
    const Tensor& tensor = THPVariable_Unpack(object);
    return !has_torch_names(tensor) && !tensor.is_nested() && !tensor.is_quantized();
  }
  if (PyTuple_CheckExact(object) || PyList_CheckExact(object)) {
    const c10::ArrayRef items(PySequence_Fast_ITEMS(object), size_t(Py_SIZE(object)));
    return std::ranges::all_of(items, [](PyObject* item) { return PyLong_CheckExact(item); });
  }
  return PyLong_CheckExact(object) || PyBool_Check(object) || PyFloat_CheckExact(object) ||
         THPDtype_Check(object) || PyUnicode_CheckExact(object);
}

// Whether a value is so small that releasing the GIL would take about as long as the kernel.
bool is_tiny(const c10::IValue& value) {
  if (!value.isTensor()) return true;
  const c10::TensorImpl& tensor = *value.toTensor().unsafeGetTensorImpl();
  return !tensor.has_symbolic_sizes_strides() && 0 < tensor.numel() && tensor.numel() <= 2048;
}

// One overload of an op, with the public function's parameter for each argument of its schema.
class Overload {
 public:
  Overload(const c10::OperatorHandle& op, const py::tuple& parameters)
      : op_(operator_of(op)), is_taken_(parameters.size()) {
    for (const c10::Argument& formal : op.schema().arguments()) {
      const py::str name(python_name(formal.name()));
      const bool is_parameter = parameters.contains(name);
      const int parameter = is_parameter ? parameters.attr("index")(name).cast<int>() : -1;
      if (is_parameter) is_taken_[parameter] = true;
      sources_.push_back(
          {parameter, formal.type()->isSubtypeOf(*c10::OptionalType::ofTensor()),
           formal.type()->isSubtypeOf(*c10::OptionalType::create(c10::ListType::ofInts()))});
    }
  }

  // Fills `values` with the schema's arguments. Returns false if the call does not fit this
  // overload.
  bool bind(const Given& given, Values& values) const {
    for (size_t p = 0; p < is_taken_.size(); ++p) {
      if (!is_taken_[p] && given[p] && given[p] != Py_None) return false;
    }
    values.clear();
    const std::vector<c10::Argument>& formals = op_.handle.schema().arguments();
    for (size_t i = 0; i < formals.size(); ++i) {
      const auto [parameter, is_tensor, is_dims] = sources_[i];
      PyObject* const object = parameter < 0 ? nullptr : given[parameter];
      if (object && !is_plain(object, is_tensor)) return false;
      // A single dim stays an int, which saves allocating a list. call() wraps it for the
      // dispatcher.
      const bool is_lone = object && is_dims && PyLong_CheckExact(object);
      Value value = !object   ? formals[i].default_value()
                    : is_lone ? read(object, c10::IntType::get())
                              : read(object, formals[i].real_type());
      if (!value) return false;
      values.push_back(std::move(*value));
    }
    return true;
  }

  void call(Values& values) const {
    std::optional<py::gil_scoped_release> released;
    if (!std::ranges::all_of(values, is_tiny)) released.emplace();
    if (try_direct_call(op_, values)) return;
    if (!released) released.emplace();
    Stack stack(values.begin(), values.end());
    for (size_t i = 0; i < stack.size(); ++i) {
      if (sources_[i].is_dims && stack[i].isInt()) stack[i] = c10::List<int64_t>{stack[i].toInt()};
    }
    op_.handle.callBoxed(stack);
    values.assign(stack.begin(), stack.end());
  }

 private:
  struct Source {
    int parameter;  // The index of the function's parameter, or -1 if it has none for this.
    bool is_tensor, is_dims;
  };

  const Operator& op_;
  std::vector<Source> sources_;  // There is one for each argument of the schema.
  std::vector<bool> is_taken_;   // Whether the schema uses each of the function's parameters.
};

class Shortcut {
 public:
  Shortcut(const std::string& op, const py::tuple& parameters, size_t positional,
           py::object result_type)
      : parameters_(parameters), positional_(positional), result_type_(std::move(result_type)) {
    TORCH_INTERNAL_ASSERT(parameters.size() <= kMostParameters);
    for (const char* overload : {"", "dim", "scalar", "out"}) {
      const auto found = c10::Dispatcher::singleton().findSchema({"dimwise::" + op, overload});
      if (found && !found->schema().returns().empty()) overloads_.emplace_back(*found, parameters);
    }
  }

  py::object operator()(PyObject* args, PyObject* kwargs) const {
    Given given{};
    if (at::impl::torch_function_mode_enabled() || !gather(args, kwargs, given)) return py::none();
    Values values;
    for (const Overload& overload : overloads_) {
      if (!overload.bind(given, values)) continue;
      overload.call(values);
      PyObject* const type = result_type_.is_none() ? nullptr : result_type_.ptr();
      return to_python(values, reinterpret_cast<PyTypeObject*>(type));
    }
    return py::none();
  }

 private:
  bool gather(PyObject* args, PyObject* kwargs, Given& given) const {
    if (size_t(PyTuple_GET_SIZE(args)) > positional_) return false;
    std::copy_n(PySequence_Fast_ITEMS(args), PyTuple_GET_SIZE(args), given.begin());
    // Keywords are compared by address. One that is not interned matches nothing, so that call
    // takes the Python path.
    const c10::ArrayRef names(PySequence_Fast_ITEMS(parameters_.ptr()), parameters_.size());
    PyObject *name = nullptr, *value = nullptr;
    for (Py_ssize_t at = 0; PyDict_Next(kwargs, &at, &name, &value);) {
      const size_t p = std::ranges::find(names, name) - names.begin();
      if (p == names.size() || given[p]) return false;
      given[p] = value;
    }
    return true;
  }

  py::tuple parameters_;
  size_t positional_;
  py::object result_type_;
  std::vector<Overload> overloads_;
};

// This uses Python's C API directly, since pybind11's dispatch would cost a tenth of the call.
PyObject* take_shortcut(PyObject* capsule, PyObject* const* args, Py_ssize_t count) {
  HANDLE_TH_ERRORS
  TORCH_CHECK_TYPE(count == 2 && PyTuple_Check(args[0]) && PyDict_Check(args[1]),
                   "a shortcut takes a tuple and a dict");
  const auto& shortcut = *static_cast<const Shortcut*>(PyCapsule_GetPointer(capsule, nullptr));
  return shortcut(args[0], args[1]).release().ptr();
  END_HANDLE_TH_ERRORS
}

}  // namespace

py::object make_shortcut(const std::string& op, const py::tuple& parameters, size_t positional,
                         const py::object& result_type) {
  static PyMethodDef method{
      "shortcut", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(take_shortcut)),
      METH_FASTCALL, nullptr};
  const py::capsule owner(new Shortcut(op, parameters, positional, result_type),
                          [](void* shortcut) { delete static_cast<Shortcut*>(shortcut); });
  return py::reinterpret_steal<py::object>(PyCFunction_New(&method, owner.ptr()));
}

}  // namespace dimwise
