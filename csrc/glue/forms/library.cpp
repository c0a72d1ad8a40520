#include "glue/forms/library.h"

#include <ATen/record_function.h>

#include "glue/forms/batching.h"
#include "glue/forms/variants.h"

namespace dimwise {
namespace {

using c10::DispatchKey;
using c10::OperatorHandle;

std::unordered_map<c10::OperatorName, Describe>& meta_functions() {
  static std::unordered_map<c10::OperatorName, Describe> functions;
  return functions;
}

// Returns the name and overload that the schema declares.
std::string declare(torch::Library& library, const std::string& schema) {
  std::string name = schema.substr(0, schema.find('('));
  library.def(schema.c_str(), {at::Tag::pt2_compliant_tag});
  // The kernels read conjugated and negated views in place, so torch must not copy them first.
  for (const DispatchKey key : {DispatchKey::Conjugate, DispatchKey::Negative}) {
    library.impl(name.c_str(), key, torch::CppFunction::makeFallthrough());
  }
  return name;
}

// The results as a schema lists them, with `annotated` as arguments that are written to.
std::string result_list(const Signature& signature, bool annotated, bool named) {
  std::string list;
  for (size_t i = 0; i < signature.results.size(); ++i) {
    list += i > 0 ? ", Tensor" : "Tensor";
    if (annotated) list += c10::str("(", char('a' + i), "!)");
    if (named) list += " " + signature.results[i];
  }
  return list;
}

std::string returns(const Signature& signature, bool annotated) {
  const bool named = !signature.results[0].starts_with("out");
  return ") -> (" + result_list(signature, annotated, named) + ")";
}

Results new_results(const Describe& describe, const Arguments& arguments) {
  const std::unique_ptr<Call> call = describe(arguments);
  return compute(
      call->meta, [&](at::TensorList results) { call->run(results); },
      [&] { return call->with_aten(arguments); });
}

void functional_form(const Describe& describe, const OperatorHandle& op, Stack& stack) {
  replace_arguments(op, stack, new_results(describe, Arguments(op, stack)));
}

void writing_form(const Describe& describe, const c10::OperatorName& functional_name,
                  InPlace in_place, const OperatorHandle& op, Stack& stack) {
  const Arguments arguments(op, stack);
  const std::unique_ptr<Call> call = describe(arguments);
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
    return call_op(c10::Dispatcher::singleton().findSchemaOrThrow(
                       functional_name.name.c_str(), functional_name.overload_name.c_str()),
                   std::move(shared));
  };
  if (in_place == InPlace::No) {
    compute_into(call->meta, outs, run, functional);
  } else {
    compute_in_place(call->meta, run, functional);
  }
  replace_arguments(op, stack, std::move(outs));
}

}  // namespace

c10::OperatorName qualified_name(const char* space, std::string_view name) {
  const size_t dot = std::min(name.find('.'), name.size());
  return {c10::str(space, "::", name.substr(0, dot)),
          std::string(name.substr(std::min(dot + 1, name.size())))};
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

void define_composite(torch::Library& library, const std::string& schema,
                      const std::function<torch::CppFunction()>& kernel) {
  const std::string name = declare(library, schema);
  for (const DispatchKey key :
       {DispatchKey::CompositeImplicitAutograd, DispatchKey::FuncTorchBatchedDecomposition,
        DispatchKey::Functionalize}) {
    library.impl(name.c_str(), key, kernel());
  }
}

void define_op(torch::Library& library, const Signature& signature, const Describe& describe) {
  const auto& [name, arguments, results, in_place] = signature;
  const c10::OperatorName qualified = qualified_name("dimwise", name);
  meta_functions().emplace(qualified, describe);

  const auto kernel = [&](auto form) {
    return boxed([=](const OperatorHandle& op, c10::DispatchKeySet, Stack& stack) {
      form(describe, op, stack);
    });
  };
  declare(library, name + "(" + arguments + returns(signature, false));
  library.impl(name.c_str(), DispatchKey::CompositeExplicitAutograd, kernel(functional_form));
  library.impl(name.c_str(), DispatchKey::FuncTorchBatched, kernel(batched_form));
  if (name.starts_with('_')) return;

  const auto define_writing = [&](const std::string& schema, InPlace how) {
    define_composite(library, schema, [&] {
      return kernel([=](const Describe& of, const OperatorHandle& op, Stack& stack) {
        writing_form(of, qualified, how, op, stack);
      });
    });
  };
  define_writing(c10::str(name, qualified.overload_name.empty() ? ".out(" : "_out(", arguments,
                          arguments.find('*') == std::string::npos ? ", *, " : ", ",
                          result_list(signature, true, true), returns(signature, true)),
                 InPlace::No);
  if (in_place == InPlace::No) return;
  define_writing(
      name + "_(Tensor(a!)" + arguments.substr(arguments.find(' ')) + returns(signature, true),
      in_place);
}

const Describe& meta_function_of(const OperatorHandle& op) {
  return meta_functions().at(op.operator_name());
}

DirectCall::DirectCall(const OperatorHandle& op) : op_(op) {
  const auto found = meta_functions().find(op.operator_name());
  if (found != meta_functions().end()) describe_ = &found->second;
}

bool DirectCall::try_call(Values& values) const {
  if (!describe_ || at::hasCallbacks()) return false;
  const c10::impl::LocalDispatchKeySet local = c10::impl::tls_local_dispatch_key_set();
  c10::DispatchKeySet keys = local.included_;
  for (const c10::IValue& value : values) {
    if (!value.isTensor()) continue;
    if (has_derivative(value.toTensor())) return false;
    keys = keys | value.toTensor().key_set();
  }
  constexpr c10::DispatchKeySet kIdle{DispatchKey::AutogradCPU,     DispatchKey::CPU,
                                      DispatchKey::AutogradCUDA,    DispatchKey::CUDA,
                                      DispatchKey::ADInplaceOrView, DispatchKey::BackendSelect};
  if ((keys - local.excluded_).raw_repr() & ~kIdle.raw_repr()) return false;
  Results results = new_results(*describe_, Arguments(op_, values));
  values.clear();
  for (Tensor& result : results) values.emplace_back(std::move(result));
  return true;
}

void autocast_to_float(torch::Library& library, const std::string& name, DispatchKey key) {
  library.impl(
      name.c_str(), key, boxed([=](const OperatorHandle& op, c10::DispatchKeySet, Stack& stack) {
        const c10::impl::ExcludeDispatchKeyGuard once(key);
        const Arguments arguments(op, stack);
        const size_t first = stack.size() - arguments.values().size();
        const Tensor& self = arguments.self();
        if (self.is_floating_point() && self.scalar_type() != at::kDouble && !arguments.dtype()) {
          const int at = arguments.position("dtype");
          at >= 0 ? stack[first + at] = at::kFloat : stack[first] = self.to(at::kFloat);
        }
        op.callBoxed(stack);
      }));
}

}  // namespace dimwise
