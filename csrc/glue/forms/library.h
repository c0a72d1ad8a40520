// The dispatcher registrations that every op needs.
#pragma once

#include <torch/library.h>

#include <string>

#include "glue/call/call.h"

namespace dimwise {

// An op with kernels, in every form that its traits ask for, with its rule for vmap.
void define_op(torch::Library& library, Traits traits, const Describe& describe);

// The meta function of an op that define_op() has defined.
inline const Describe& meta_function_of(const c10::OperatorHandle& op) {
  return operator_of(op).describe;
}

using Values = c10::SmallVector<c10::IValue, 8>;

// Calls an op's own kernel, for a call that the dispatcher would do nothing else with.
class DirectCall {
 public:
  explicit DirectCall(const c10::OperatorHandle& op) : op_(operator_of(op)) {}

  // Replaces the arguments by the results. Returns false, having done nothing, if the call has a
  // derivative or meets any mode, transform or profiler, or if the op is not a functional one.
  bool try_call(Values& values) const;

 private:
  const Operator& op_;
};

using BoxedKernel = std::function<void(const c10::OperatorHandle&, c10::DispatchKeySet, Stack&)>;
torch::CppFunction boxed(BoxedKernel kernel);

// An op that every transform sees through, to the ops that it calls. Its functional and out= forms
// are defined one by one, with the same `traits`, which come from declare().
void define_composite(torch::Library& library, const Traits& traits, const std::string& schema,
                      const std::function<torch::CppFunction()>& kernel);

template <auto Function>
void define_composite(torch::Library& library, const Traits& traits, const std::string& schema) {
  define_composite(library, traits, schema, [] { return torch::CppFunction(TORCH_FN(Function)); });
}

}  // namespace dimwise
