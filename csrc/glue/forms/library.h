// The dispatcher registrations that every op needs.
#pragma once

#include <torch/library.h>

#include <string>

#include "glue/call/call.h"

namespace dimwise {

enum class InPlace : uint8_t { No, Yes, FromACopy };  // the last if the derivative needs the input

struct Signature {
  std::string name;  // with its overload, if it has one. A private op has no out= form.
  std::string arguments;
  // The names of the results in the out= form. Any but out, out0 and out1 name them in both forms.
  std::vector<std::string> results{"out"};
  InPlace in_place = InPlace::No;
};

// From a name such as "max.dim".
c10::OperatorName qualified_name(const char* space, std::string_view name);

// An op with kernels, in its functional, out= and in-place forms, with its rule for vmap.
void define_op(torch::Library& library, const Signature& signature, const Describe& describe);

// The meta function of an op that define_op() has defined.
const Describe& meta_function_of(const c10::OperatorHandle& op);

using Values = c10::SmallVector<c10::IValue, 8>;

// Calls an op's own kernel, for a call that the dispatcher would do nothing else with.
class DirectCall {
 public:
  explicit DirectCall(const c10::OperatorHandle& op);

  // Replaces the arguments by the results. Returns false, having done nothing, if the call has a
  // derivative or meets any mode, transform or profiler, or if the op is not a functional one.
  bool try_call(Values& values) const;

 private:
  c10::OperatorHandle op_;
  const Describe* describe_ = nullptr;
};

// Makes autocast on that device give the op float32 in place of a narrower float.
void autocast_to_float(torch::Library& library, const std::string& name, c10::DispatchKey key);

using BoxedKernel = std::function<void(const c10::OperatorHandle&, c10::DispatchKeySet, Stack&)>;
torch::CppFunction boxed(BoxedKernel kernel);

// An op that every transform sees through, to the ops that it calls.
void define_composite(torch::Library& library, const std::string& schema,
                      const std::function<torch::CppFunction()>& kernel);

template <auto Function>
void define_composite(torch::Library& library, const std::string& schema) {
  define_composite(library, schema, [] { return torch::CppFunction(TORCH_FN(Function)); });
}

}  // namespace dimwise
