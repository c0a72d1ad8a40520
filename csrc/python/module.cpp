// The Python module dimwise._C. Its class Op takes Python arguments, calls any of dimwise's ops
// through the dispatcher by the op's schema, and returns the results as Python objects. The module
// also exposes the ops' traits, the routing, and some checks that the Python package shares with
// C++.
#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <pybind11/functional.h>
#include <pybind11/stl.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/utils/pybind.h>

#include "cpu/dispatch.h"
#include "glue/autograd/autograd.h"
#include "glue/autograd/part.h"
#include "glue/call/device.h"
#include "glue/call/weights.h"
#include "glue/forms/batching.h"
#include "glue/forms/variants.h"
#include "glue/memory/large_results.h"
#include "glue/routing/routing.h"
#include "ops/extents/extents.h"
#include "ops/group/grouping.h"
#include "ops/ticks/ticker.h"
#include "python/shortcut.h"
#include "python/traits.h"

namespace py = dimwise::py;

namespace dimwise {
namespace {

class Op {
 public:
  explicit Op(const std::string& name) : op_(operator_of(find_op("dimwise", name))) {}

  // These three take every argument of the schema, by position.
  py::object call(const py::tuple& arguments) const {
    return run(arguments, [&](Stack& stack) { op_.handle.callBoxed(stack); });
  }

  // Has a private op, which has no out= form, write its one result to `out`.
  void call_into(const py::tuple& arguments, const Tensor& out) const {
    run(arguments, [&](Stack& stack) {
      const Arguments given(op_, stack);
      const std::unique_ptr<Call> call = op_.describe(given);
      compute_into(
          call->meta, out, [&](at::TensorList results) { call->run(results); },
          [&] { return call_op(op_.handle, stack); });
      stack.assign({out});
    });
  }

  py::object decompose(const py::tuple& arguments) const {
    return run(arguments, [&](Stack& stack) {
      TORCH_CHECK_NOT_IMPLEMENTED(op_.traits.decomposition, op_.name(),
                                  " has no decomposition in C++");
      replace_arguments(op_.handle, stack, op_.traits.decomposition(Arguments(op_, stack)));
    });
  }

 private:
  py::object run(const py::tuple& arguments, c10::function_ref<void(Stack&)> kernel) const {
    HANDLE_TH_ERRORS
    Stack stack = read_all(arguments);
    {
      const py::gil_scoped_release released;
      kernel(stack);
    }
    return to_python(stack);
    END_HANDLE_TH_ERRORS_PYBIND
  }

  Stack read_all(const py::tuple& arguments) const {
    const std::vector<c10::Argument>& formal = op_.handle.schema().arguments();
    TORCH_CHECK_TYPE(arguments.size() == formal.size(), op_.name(), " takes ", formal.size(),
                     " arguments");
    Stack stack;
    stack.reserve(formal.size());
    for (size_t i = 0; i < formal.size(); ++i) {
      const py::handle given = PyTuple_GET_ITEM(arguments.ptr(), i);
      Value value = read(given, formal[i].real_type());
      TORCH_CHECK_VALUE(value || !exceeds_int64(given), op_.name(), "(): argument '",
                        python_name(formal[i].name()), "' must fit int64, but is ",
                        py::repr(given).cast<std::string>());
      TORCH_CHECK_TYPE(value, op_.name(), "(): argument '", python_name(formal[i].name()),
                       "' must be ", describe(formal[i].real_type()), ", not ", describe(given));
      stack.push_back(std::move(*value));  // NOLINT(bugprone-unchecked-optional-access)
    }
    return stack;
  }

  const Operator& op_;
};

// Calls `function` with its tensors treated as one part of a larger tensor. See
// glue/autograd/part.h.
py::object call_on_part(const py::function& function, std::vector<int64_t> whole,
                        std::vector<int64_t> origin, std::vector<int64_t> place,
                        bool has_empty_parts, decltype(Part::gather) gather,
                        decltype(Part::delayed) delayed,
                        decltype(Part::collectively) collectively) {
  const auto part = std::make_shared<Part>();
  part->whole = std::move(whole);
  part->origin = std::move(origin);
  part->place = std::move(place);
  part->has_empty_parts = has_empty_parts;
  part->gather = std::move(gather);
  part->delayed = std::move(delayed);
  part->collectively = std::move(collectively);
  py::object results;
  part->run([&] { results = function(); });
  return results;
}

// Returns the gradients of function's inputs, by torch.func.vjp, which exists only in Python.
Tensors func_vjp(const std::function<Tensors(const Tensors&)>& function, const Tensors& inputs,
                 const Tensors& grads) {
  const py::gil_scoped_acquire held;
  const py::cpp_function callable(function, py::call_guard<py::gil_scoped_release>());
  const py::tuple found = py::module_::import("torch.func").attr("vjp")(callable, inputs);
  return found[1](grads).cast<py::tuple>()[0].cast<Tensors>();
}

}  // namespace
}  // namespace dimwise

PYBIND11_MODULE(_C, module) {
  using dimwise::Op;
  py::class_<Op>(module, "Op", py::module_local())
      .def(py::init<const std::string&>())
      .def("call", &Op::call)
      .def("call_into", &Op::call_into)
      .def("decompose", &Op::decompose);
  module.def("traits_of_operators", dimwise::traits_of_operators);
  module.def("statistics", dimwise::statistics);
  module.def("window_halo", [](int64_t window, bool center) {
    const auto [before, after] = dimwise::extents::window_halo(window, center);
    return std::pair(before, after);
  });
  module.def("will_tally", [](uint8_t statistic, const at::Tensor& input,
                              const std::vector<int64_t>& dims, int64_t count) {
    HANDLE_TH_ERRORS
    TORCH_CHECK_VALUE(statistic < dimwise::kStatistics.size(), "there is no such statistic");
    return dimwise::group::will_tally(dimwise::Statistic(statistic), input, dims, count);
    END_HANDLE_TH_ERRORS_PYBIND
  });

  module.def("shortcut", dimwise::make_shortcut);
  module.def("call_on_part", dimwise::call_on_part);

  dimwise::differentiate_expansions_with(dimwise::func_vjp);
  dimwise::find_vmap_level_with([] {
    const py::gil_scoped_acquire held;
    return py::module_::import("torch._C._functorch").attr("current_level")().cast<int64_t>();
  });

  module.def("reduced_shape", [](const std::vector<int64_t>& shape,
                                 const std::optional<std::vector<int64_t>>& dims, bool keepdim) {
    HANDLE_TH_ERRORS
    const dimwise::DimMask set = dimwise::dim_list_to_bitset(
        "reduced_shape", dims.value_or(std::vector<int64_t>()), std::ssize(shape));
    const at::SymDimVector sizes =
        dimwise::shape_from_dim_mask(c10::fromIntArrayRefSlow(shape), dims ? set : ~set, keepdim);
    return c10::asIntArrayRefUnchecked(sizes).vec();
    END_HANDLE_TH_ERRORS_PYBIND
  });

  module.def("drop_spare_pages", dimwise::drop_spare_pages,
             py::call_guard<py::gil_scoped_release>());
  module.def("has_used_threads", dimwise::has_used_threads);
  module.def("check_storage", torch::wrap_pybind_function(dimwise::check_storage));
  module.def("check_labels", torch::wrap_pybind_function(dimwise::group::check_labels));
  module.def("check_offsets", torch::wrap_pybind_function(dimwise::group::check_offsets));
  module.def("checked_copy", torch::wrap_pybind_function(dimwise::group::checked_copy));
  module.def("fill_heads", torch::wrap_pybind_function(dimwise::group::fill_heads));
  module.def("places_in_sort", torch::wrap_pybind_function_no_gil(dimwise::group::places_in_sort));
  module.def("result_dtype", dimwise::result_dtype);
  module.def("promoted", dimwise::promoted);
  module.def("rounding_of_weights", dimwise::rounding_of_weights);

  module.def("is_plain", [](const at::Tensor& x) {
    const bool is_transformed =
        c10::impl::tls_is_dispatch_key_included(c10::DispatchKey::FuncTorchDynamicLayerFrontMode);
    return !is_transformed && !dimwise::has_derivative(x) && !at::isTensorSubclassLike(x) &&
           !dimwise::has_torch_names(x);
  });
  using dimwise::Ticker;
  py::class_<Ticker>(module, "Ticker")
      .def_static("serves", &Ticker::serves)
      .def(py::init<const at::Tensor&, int, int64_t, double, bool, double>())
      .def("take", &Ticker::take, py::call_guard<py::gil_scoped_release>())
      .def("ring", &Ticker::ring);

  module.def("routable_ops", dimwise::routable_ops);
  module.def("route",
             [](const std::vector<std::string>& ops, const std::vector<std::string>& names) {
               std::vector<c10::DeviceType> devices;
               devices.reserve(names.size());
               for (const std::string& name : names) devices.push_back(c10::Device(name).type());
               // Another thread may hold the routing's lock, and need the GIL to release a Python
               // kernel.
               const py::gil_scoped_release released;
               dimwise::route(ops, devices);
             });

  module.attr("has_cuda_kernels") = dimwise::has_cuda_kernels();
  module.attr("instruction_set") = dimwise::active_instruction_set().name;
  py::list names;
  for (const dimwise::InstructionSet& each : dimwise::available_instruction_sets())
    names.append(each.name);
  module.attr("available_instruction_sets") = names;
}
