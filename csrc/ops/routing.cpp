// A routed call has to be one that torch accepts, and has to give torch's dtype and strides. Any
// other goes to the kernel that was there before, so it gets torch's own result or error.
#include "ops/routing.h"

#include <ATen/TensorSubclassLikeUtils.h>

#include "ops/device.h"
#include "ops/library.h"
#include "ops/planner.h"
#include "ops/variants.h"

namespace dimwise {
namespace {

// Whether dimwise agrees with torch about a call, given by dimwise's argument names.
using Agrees = bool (*)(const Arguments&);

bool always(const Arguments& /*call*/) { return true; }
bool if_inexact(const Arguments& call) { return !is_integral(call.self().scalar_type()); }
bool if_not_bool(const Arguments& call) { return call.self().scalar_type() != at::kBool; }
bool if_real(const Arguments& call) {
  return !call.self().is_complex() && !at::isComplexType(call.dtype().value_or(at::kFloat));
}
bool if_real_floats(const Arguments& call) { return if_real(call) && if_inexact(call); }
bool if_dims_are_given(const Arguments& call) {
  return !call.dims().value_or(at::DimVector()).empty();
}

// torch's derivative of these looks for the result among its own, differently rounded, moduli.
bool unless_a_complex_extreme(const Arguments& call) {
  return if_real(call) || !std::isinf(call.order());
}

// torch's results come out of `cat`, which keeps channels last.
bool if_channels_first(const Arguments& call) {
  return call.self().suggest_memory_format() == at::MemoryFormat::Contiguous;
}
bool if_plain_difference(const Arguments& call) {
  const int64_t n = call.integer("n"), dim = call.integer("dim");
  int64_t length = call.self().size(dim);
  for (const char* part : {"prepend", "append"}) {
    const Tensor& edge = call.tensor(part);
    if (!edge.defined()) continue;
    if (edge.dim() == 0 || !if_channels_first(call)) return false;
    length += edge.size(dim);
  }
  // With no differences to take, or none left, torch's result has the strides of a view.
  return 0 < n && n < length;
}

struct Route {
  const char* name;    // as users give it
  const char* target;  // dimwise's op
  std::vector<const char*> aten;
  Agrees agrees = always;
};

const std::vector<Route>& routes() {
  static const std::vector<Route> table{
      {"var", "var", {"var.correction", "var.correction_out"}, if_inexact},
      {"std", "std", {"std.correction", "std.correction_out"}, if_inexact},
      {"var_mean", "var_mean", {"var_mean.correction"}, if_inexact},
      {"std_mean", "std_mean", {"std_mean.correction"}, if_inexact},
      {"sum", "sum", {"sum.dim_IntList", "sum.IntList_out"}},
      {"nansum", "nansum", {"nansum", "nansum.out"}, if_real},
      {"mean", "mean", {"mean.dim", "mean.out"}, if_inexact},
      {"nanmean", "nanmean", {"nanmean"}, if_real_floats},
      {"nanmean", "nanmean.out", {"nanmean.out"}, if_real_floats},
      {"prod", "prod", {"prod", "prod.dim_int", "prod.int_out"}},
      {"count_nonzero", "count_nonzero", {"count_nonzero.dim_IntList"}},
      {"any", "any", {"any", "any.dim", "any.dims", "any.all_out", "any.out", "any.dims_out"}},
      {"all", "all", {"all", "all.dim", "all.dims", "all.all_out", "all.out", "all.dims_out"}},
      {"trace", "trace", {"trace"}, if_not_bool},
      {"amax", "amax", {"amax", "amax.out"}},
      {"amin", "amin", {"amin", "amin.out"}},
      {"aminmax", "aminmax", {"aminmax", "aminmax.out"}},
      {"argmax", "argmax", {"argmax", "argmax.out"}, if_not_bool},
      {"argmin", "argmin", {"argmin", "argmin.out"}, if_not_bool},
      {"max", "amax", {"max", "max.unary_out"}},
      {"min", "amin", {"min", "min.unary_out"}},
      {"max", "max.dim", {"max.dim", "max.dim_max"}},
      {"min", "min.dim", {"min.dim", "min.dim_min"}},
      {"vector_norm",
       "vector_norm",
       {"linalg_vector_norm", "linalg_vector_norm.out"},
       unless_a_complex_extreme},
      {"logsumexp", "logsumexp", {"logsumexp", "logsumexp.out"}, if_dims_are_given},
      {"cumsum", "cumsum", {"cumsum", "cumsum.out", "cumsum_"}},
      {"cumprod", "cumprod", {"cumprod", "cumprod.out", "cumprod_"}},
      {"cummax", "cummax", {"cummax", "cummax.out"}},
      {"cummin", "cummin", {"cummin", "cummin.out"}},
      {"logcumsumexp", "logcumsumexp", {"logcumsumexp", "logcumsumexp.out"}, if_inexact},
      {"diff", "diff", {"diff"}, if_plain_difference},
      {"diff", "diff.out", {"diff.out"}, if_plain_difference},
      {"gradient",
       "gradient",
       {"gradient.scalarint", "gradient.scalararray", "gradient.array"},
       if_channels_first},
      {"gradient",
       "gradient.steps",
       {"gradient.scalarrayint", "gradient.scalarrayarray"},
       if_channels_first},
      {"gradient",
       "gradient.coordinates",
       {"gradient.tensorarrayint", "gradient.tensorarray"},
       if_channels_first},
  };
  return table;
}

c10::OperatorHandle find_op(const char* space, std::string_view name) {
  const c10::OperatorName op = qualified_name(space, name);
  return c10::Dispatcher::singleton().findSchemaOrThrow(op.name.c_str(), op.overload_name.c_str());
}

bool is_unusual(const c10::IValue& value) {
  if (value.isTensorList()) return std::ranges::any_of(value.toListRef(), is_unusual);
  if (!value.isTensor() || !value.toTensor().defined()) return false;
  const Tensor& tensor = value.toTensor();
  return at::isTensorSubclassLike(tensor) || !has_kernels(tensor) || has_torch_names(tensor);
}

class Detour final : public c10::OperatorKernel {
 public:
  Detour(const Route& route, const c10::OperatorHandle& aten, c10::DispatchKey key)
      : agrees_(route.agrees),
        target_(find_op("dimwise", route.target)),
        original_(aten.getComputedKernelForDispatchKey(key)) {
    const c10::FunctionSchema& theirs = aten.schema();
    for (const c10::Argument& formal : target_.schema().arguments()) {
      sources_.push_back(theirs.argumentIndexWithName(formal.name()).value_or(-1));
      defaults_.push_back(formal.default_value().value_or(c10::IValue()));
    }
    for (size_t i = 0; i < theirs.arguments().size(); ++i) {
      if (theirs.is_mutable({c10::SchemaArgType::input, i})) written_.push_back(i);
    }
    if (!is_composite(aten) && !is_composite(target_)) describe_ = &meta_function_of(target_);
  }

  static bool is_composite(const c10::OperatorHandle& op) {
    return op.hasKernelForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd);
  }

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) const {
    if (!serve(op, *stack)) original_.callBoxed(op, keys, stack);
  }

 private:
  bool serve(const c10::OperatorHandle& op, Stack& stack) const {
    const c10::ArrayRef<c10::IValue> given =
        torch::jit::last(stack, op.schema().arguments().size());
    if (std::ranges::any_of(given, is_unusual) || given[0].toTensor().numel() == 0) return false;
    Values ours;
    for (size_t i = 0; i < sources_.size(); ++i)
      ours.push_back(sources_[i] < 0 ? defaults_[i] : given[sources_[i]]);
    const Arguments arguments(target_, ours);
    if (!describe_) return call_composite(op, arguments, stack);

    std::unique_ptr<Call> call;
    try {
      if (!agrees_(arguments)) return false;
      call = (*describe_)(arguments);
    } catch (const c10::Error&) {
      return false;
    }
    if (!kernel_dtype(call->meta.results[0].dtype)) return false;
    const auto run = [&](at::TensorList results) { call->run(results); };
    Results results;
    for (const size_t i : written_) results.push_back(given[i].toTensor());
    if (results.empty()) {
      results = compute(call->meta, run, [] { return Results(); });
    } else if (!try_to_compute_into(call->meta, results, run)) {
      return false;
    }
    replace_arguments(op, stack, std::move(results));
    return true;
  }

  // Through the dispatcher, so that dimwise's derivative stands in for the one that is lost.
  bool call_composite(const c10::OperatorHandle& op, const Arguments& arguments,
                      Stack& stack) const {
    Stack ours = arguments.values().vec();
    const int dim = arguments.position("dim");
    if (dim >= 0 && ours[dim].isInt() && target_.schema().arguments()[dim].N()) {
      ours[dim] = std::vector<int64_t>{ours[dim].toInt()};
    }
    try {
      if (!agrees_(arguments)) return false;
      target_.callBoxed(ours);
    } catch (const c10::Error&) {  // every check comes before the first write
      return false;
    }
    torch::jit::drop(stack, op.schema().arguments().size());
    stack.push_back(std::move(ours[0]));
    return true;
  }

  Agrees agrees_;
  c10::OperatorHandle target_;
  c10::SafeKernelFunction original_;
  const Describe* describe_ = nullptr;
  std::vector<int> sources_;  // where ATen has each of the target's arguments, or -1
  Stack defaults_;
  std::vector<size_t> written_;
};

// Overriding a kernel is what this is for, so torch's warning about it is not passed on.
struct Silence final : c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override {}
};

}  // namespace

std::vector<std::string> routable_ops() {
  std::vector<std::string> names;
  for (const Route& route : routes()) {
    if (std::ranges::count(names, route.name) == 0) names.emplace_back(route.name);
  }
  return names;
}

void route(const std::vector<std::string>& ops, const std::vector<c10::DeviceType>& devices) {
  // Never destroyed at exit, when the dispatcher may be gone.
  static auto& library = *new std::optional<torch::Library>;
  library.reset();
  library.emplace(torch::Library::IMPL, "aten", std::nullopt, __FILE__, __LINE__);

  Silence silence;
  const c10::WarningUtils::WarningHandlerGuard quiet(&silence);
  for (const Route& route : routes()) {
    if (std::ranges::count(ops, route.name) == 0) continue;
    for (const char* name : route.aten) {
      const c10::OperatorHandle aten = find_op("aten", name);
      for (const c10::DeviceType device : devices) {
        const bool on_cpu = device == c10::kCPU;
        // The kernel for autograd comes first: a composite loses its own once it has a backend's.
        std::vector keys{on_cpu ? c10::DispatchKey::CPU : c10::DispatchKey::CUDA};
        if (Detour::is_composite(aten)) {
          keys.insert(keys.begin(),
                      on_cpu ? c10::DispatchKey::AutogradCPU : c10::DispatchKey::AutogradCUDA);
        }
        for (const c10::DispatchKey key : keys) {
          library->impl(
              name, key,
              torch::CppFunction::makeFromBoxedFunctor(std::make_unique<Detour>(route, aten, key)));
        }
      }
    }
  }
}

}  // namespace dimwise
