// Takes an op's traits and meta function, builds the schemas of its functional, out=, in-place and
// state forms, and registers their kernels with torch's dispatcher.
#include "glue/forms/library.h"

#include <ATen/record_function.h>

#include "glue/forms/batching.h"
#include "glue/forms/states.h"
#include "glue/forms/variants.h"

namespace dimwise {
namespace {

using c10::DispatchKey;
using c10::OperatorHandle;

// The autocast kernel. It runs the op in float32 if the input is a narrower float and the call has
// no dtype. It sets `dtype` if the op has that argument, which avoids a copy of the input.
void autocast_to_float(const Operator& op, DispatchKey key, Stack& stack) {
  const c10::impl::ExcludeDispatchKeyGuard once(key);
  const Arguments arguments(op, stack);
  const size_t first = stack.size() - arguments.values().size();
  const Tensor& self = arguments.self();
  if (self.is_floating_point() && self.scalar_type() != at::kDouble && !arguments.dtype()) {
    const int at = arguments.position("dtype");
    at >= 0 ? stack[first + at] = at::kFloat : stack[first] = self.to(at::kFloat);
  }
  op.handle.callBoxed(stack);
}

// Boxes a kernel that needs only the stack.
torch::CppFunction on_stack(auto kernel) {
  return boxed([=](const OperatorHandle&, c10::DispatchKeySet, Stack& stack) { kernel(stack); });
}

void implement(torch::Library& library, const Operator& op, DispatchKey key,
               torch::CppFunction kernel) {
  library.impl(c10::toString(op.handle.operator_name()).c_str(), key, std::move(kernel));
}

// Defines a schema in the dispatcher and in dimwise's registry, with the kernels that all forms
// share.
const Operator& define_schema(torch::Library& library, const Traits& traits, Form form,
                              const std::string& schema, const Describe& describe = nullptr) {
  library.def(schema.c_str(), {at::Tag::pt2_compliant_tag});
  const Operator& op =
      add_operator(find_op("dimwise", schema.substr(0, schema.find('('))), traits, form, describe);
  // The kernels read conjugated and negated views in place, so torch must not copy them first.
  for (const DispatchKey key : {DispatchKey::Conjugate, DispatchKey::Negative})
    implement(library, op, key, torch::CppFunction::makeFallthrough());
  if (form != Form::Functional) return op;
  for (const DispatchKey key : traits.autocast) {
    implement(library, op, key,
              on_stack([&op, key](Stack& stack) { autocast_to_float(op, key, stack); }));
  }
  return op;
}

void implement_as_composite(torch::Library& library, const Operator& op,
                            const std::function<torch::CppFunction()>& kernel) {
  for (const DispatchKey key :
       {DispatchKey::CompositeImplicitAutograd, DispatchKey::FuncTorchBatchedDecomposition,
        DispatchKey::Functionalize}) {
    implement(library, op, key, kernel());
  }
}

// Returns the results as a schema lists them. If `annotated`, each is marked as written to, as in
// "Tensor(a!)".
std::string result_list(const Traits& traits, bool annotated, bool named) {
  std::string list;
  for (size_t i = 0; i < std::max<size_t>(traits.results.size(), 1); ++i) {
    list += i > 0 ? ", Tensor" : "Tensor";
    if (annotated) list += c10::str("(", char('a' + i), "!)");
    if (named) list += c10::str(" ", traits.results.empty() ? "out" : traits.results[i]);
  }
  return list;
}

std::string returns(const Traits& traits, bool annotated) {
  const bool named = !traits.results.empty() && !traits.returns_plain_tuple;
  return ") -> (" + result_list(traits, annotated, named) + ")";
}

Results new_results(const Operator& op, c10::ArrayRef<c10::IValue> stack) {
  const Arguments arguments(op, stack);
  const std::unique_ptr<Call> call = op.describe(arguments);
  return compute(
      call->meta, [&](at::TensorList results) { call->run(results); },
      [&] { return call->with_aten(arguments); });
}

// The kernel of `op`, which is the out= or in-place form of `original`.
void writing_form(const Operator& original, const Operator& op, Stack& stack) {
  const InPlace in_place = op.form == Form::InPlace ? op.traits.in_place : InPlace::No;
  const Arguments arguments(op, stack);
  const std::unique_ptr<Call> call = original.describe(arguments);
  const size_t out_count = in_place == InPlace::No ? call->meta.results.size() : 0;
  const size_t shared_count = arguments.values().size() - out_count;
  Results outs;
  for (const c10::IValue& out : arguments.values().slice(shared_count))
    outs.push_back(out.toTensor());
  if (outs.empty()) outs.push_back(arguments.self());
  call->take_outs(outs);

  const auto run = [&](at::TensorList results) { call->run(results); };
  const auto functional = [&] {
    Stack shared = arguments.values().slice(0, shared_count).vec();
    if (in_place == InPlace::FromACopy) shared[0] = arguments.self().clone();
    if (const OptionalDtype dtype = call->dtype_for_out) {
      const int at = arguments.position("dtype");
      at >= 0 ? shared[at] = *dtype : shared[0] = arguments.self().to(*dtype);
    }
    return call_op(original.handle, std::move(shared));
  };
  if (in_place == InPlace::No) {
    compute_into(call->meta, outs, run, functional);
  } else {
    compute_in_place(call->meta, run, functional);
  }
  replace_arguments(op.handle, stack, std::move(outs));
}

void define_writing(torch::Library& library, const Operator& original, Form form,
                    const std::string& schema) {
  const Operator& op = define_schema(library, original.traits, form, schema);
  implement_as_composite(library, op, [&] {
    return on_stack([&](Stack& stack) { writing_form(original, op, stack); });
  });
}

void define_state_ops(const Operator& original) {
  // This library is never destroyed. TorchScript's registry tells overloads apart by their
  // arguments alone, and aborts when it has to remove several whose arguments are the same.
  static auto& library =
      *new torch::Library(torch::Library::FRAGMENT, "dimwise", std::nullopt, __FILE__, __LINE__);
  const Traits& traits = original.traits;
  const auto define = [&](const char* name, const char* first, const std::string& ending,
                          Results (*form)(const Operator&, const Stack&)) {
    const Operator& op =
        define_schema(library, traits, Form::State,
                      c10::str(name, ".", state_overload(traits.name), "(", first,
                               "int[] whole, int[] origin, ", traits.arguments, ending));
    implement(library, op, DispatchKey::Autograd, torch::CppFunction::makeFallthrough());
    implement(library, op, DispatchKey::CompositeExplicitAutograd,
              on_stack([&op, &original, form](Stack& stack) {
                replace_arguments(op.handle, stack, form(original, stack));
              }));
  };
  define("_state", "", ") -> Tensor", state_form);
  define("_merge", "Tensor states, ", ") -> Tensor", merge_form);
  define("_finish", "Tensor state, ", returns(traits, false), finish_form);
}

Traits variation(Traits traits, std::string name, std::vector<Route> routes) {
  traits.name = std::move(name);
  traits.routes = std::move(routes);
  traits.autocast.clear();
  traits.in_place = InPlace::No;
  traits.in_torch = traits.routed_as = traits.method = nullptr;
  return traits;
}

}  // namespace

Traits skipping_nan(const Traits& original, std::vector<Route> routes) {
  Traits traits = variation(original, "nan" + original.name, std::move(routes));
  traits.skips_nan = true;
  return traits;
}

Traits private_form(const Traits& original, std::string name, const char* more_arguments,
                    std::vector<const char*> results,
                    decltype(Traits::decomposition) decomposition) {
  Traits traits = variation(original, std::move(name), {});
  traits.arguments += more_arguments;
  traits.results = std::move(results);
  traits.out_sets_dtype = false;
  traits.decomposition = decomposition;
  return traits;
}

torch::CppFunction boxed(BoxedKernel kernel) {
  struct Functor final : c10::OperatorKernel {
    BoxedKernel kernel;
    void operator()(const OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) const {
      kernel(op, keys, *stack);
    }
  };
  auto functor = std::make_unique<Functor>();
  functor->kernel = std::move(kernel);
  return torch::CppFunction::makeFromBoxedFunctor(std::move(functor));
}

void define_composite(torch::Library& library, const Traits& traits, const std::string& schema,
                      const std::function<torch::CppFunction()>& kernel) {
  const Form form = schema.find('!') == std::string::npos ? Form::Functional : Form::Out;
  implement_as_composite(library, define_schema(library, traits, form, schema), kernel);
}

void define_op(torch::Library& library, Traits traits, const Describe& describe) {
  const Traits& kept = declare(std::move(traits));
  const std::string &name = kept.name, &arguments = kept.arguments;
  const Operator& op = define_schema(library, kept, Form::Functional,
                                     name + "(" + arguments + returns(kept, false), describe);
  implement(library, op, DispatchKey::CompositeExplicitAutograd, on_stack([&op](Stack& stack) {
              replace_arguments(op.handle, stack, new_results(op, stack));
            }));
  implement(library, op, DispatchKey::FuncTorchBatched,
            on_stack([&op](Stack& stack) { batched_form(op, stack); }));
  if (op.has_state()) define_state_ops(op);
  if (kept.is_private()) return;

  define_writing(library, op, Form::Out,
                 c10::str(name, op.handle.schema().overload_name().empty() ? ".out(" : "_out(",
                          arguments, arguments.find('*') == std::string::npos ? ", *, " : ", ",
                          result_list(kept, true, true), returns(kept, true)));
  if (kept.in_place == InPlace::No) return;
  define_writing(
      library, op, Form::InPlace,
      name + "_(Tensor(a!)" + arguments.substr(arguments.find(' ')) + returns(kept, true));
}

bool try_direct_call(const Operator& op, Values& values) {
  if (!op.describe || at::hasCallbacks()) return false;
  const c10::impl::LocalDispatchKeySet local = c10::impl::tls_local_dispatch_key_set();
  c10::DispatchKeySet keys = local.included_;
  for (const c10::IValue& value : values) {
    if (!value.isTensor()) continue;
    if (has_derivative(value.toTensor())) return false;
    keys = keys | value.toTensor().key_set();
  }
  // For tensors without derivatives, these keys only pass the call on to the op's own kernel.
  constexpr c10::DispatchKeySet kPassThrough{
      DispatchKey::AutogradCPU,         DispatchKey::CPU,
      DispatchKey::AutogradCUDA,        DispatchKey::CUDA,
      DispatchKey::AutogradPrivateUse1, DispatchKey::PrivateUse1,
      DispatchKey::ADInplaceOrView,     DispatchKey::BackendSelect};
  if ((keys - local.excluded_).raw_repr() & ~kPassThrough.raw_repr()) return false;
  Results results = new_results(op, values);
  values.clear();
  for (Tensor& result : results) values.emplace_back(std::move(result));
  return true;
}

}  // namespace dimwise
