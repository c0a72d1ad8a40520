// The functions that register dimwise's ops with torch's dispatcher. An op's traits and its meta
// function go in, and every form of the op is defined.
#pragma once

#include <torch/library.h>

#include <string>

#include "glue/call/call.h"

namespace dimwise {

// Defines an op that has kernels, in every form that its traits ask for, and with its vmap rule.
void define_op(torch::Library& library, Traits traits, const Describe& describe);

// The same, for an op whose meta function constructs a Kind from the arguments and `settings`.
template <class Kind>
void define_op(torch::Library& library, Traits traits, auto... settings) {
  define_op(library, std::move(traits), describe_as<Kind>(settings...));
}

// These two give the traits of an op that is a variation on `original`. Neither op stands in for
// the torch function that the original does, so neither gets its routes, autocast or in-place form.
Traits skipping_nan(const Traits& original, std::vector<Route> routes = {});
// `more_arguments` follow those of the original, and start with a comma.
Traits private_form(const Traits& original, std::string name, const char* more_arguments = "",
                    std::vector<const char*> results = {},
                    decltype(Traits::decomposition) decomposition = nullptr);

// Returns the meta function of an op that define_op() has defined.
inline const Describe& meta_function_of(const c10::OperatorHandle& op) {
  return operator_of(op).describe;
}

using Values = c10::SmallVector<c10::IValue, 8>;

// Calls an op's kernel without the dispatcher, if the dispatcher would do nothing else with the
// call, and replaces the arguments by the results. Returns false, having done nothing, if the call
// has a derivative or meets any mode, transform or profiler, or if the op is not a functional one.
bool try_direct_call(const Operator& op, Values& values);

using BoxedKernel = std::function<void(const c10::OperatorHandle&, c10::DispatchKeySet, Stack&)>;
torch::CppFunction boxed(BoxedKernel kernel);

// Defines an op that only calls other ops, so that every transform sees through it. Its functional
// and out= forms each need a call of their own, with the same `traits`, which declare() returns.
void define_composite(torch::Library& library, const Traits& traits, const std::string& schema,
                      const std::function<torch::CppFunction()>& kernel);

template <auto Function>
void define_composite(torch::Library& library, const Traits& traits, const std::string& schema) {
  define_composite(library, traits, schema, [] { return torch::CppFunction(TORCH_FN(Function)); });
}

}  // namespace dimwise
