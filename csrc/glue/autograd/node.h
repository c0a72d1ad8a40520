// The node that every op leaves in autograd's graph. It saves what the op's formula asks for.
#pragma once

#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/saved_variable.h>

#include "glue/autograd/autograd.h"
#include "glue/autograd/part.h"

namespace dimwise {

// Whether calls count as coming from torch.func, even though their tensors have been unwrapped.
inline thread_local bool is_transformed = false;

// If `begins`, this sets is_transformed for as long as the returned guard lives.
[[nodiscard]] inline auto transformed_scope(bool begins) {
  const bool outer = std::exchange(is_transformed, is_transformed || begins);
  return c10::make_scope_exit([outer] { is_transformed = outer; });
}

inline bool is_wrapped_for_grad(const Tensor& tensor) {
  return tensor.defined() && tensor.key_set().has(c10::DispatchKey::FuncTorchGradWrapper);
}

class Backward final : public torch::autograd::Node {
 public:
  Backward(const c10::OperatorHandle& op, const Formula& formula, const Stack& arguments,
           std::vector<Input> inputs);

  // Call this only after the results have their history and their tangents.
  void save_results(const Results& results);

  std::string name() const override { return call_.op.operator_name().name + "_backward"; }
  void release_variables() override;

  // These two serve compiled autograd. The first gives the key of its cache, and the second gives
  // the node as a function that it can trace.
  void compiled_args(torch::dynamo::autograd::CompiledNodeArgs& key) const override;
  Tensors apply_with_saved(const Tensors& grads,
                           torch::dynamo::autograd::SwapSavedVariables& swap) override;

 private:
  // Everything about the call except its tensors.
  struct Outline {
    c10::OperatorHandle op;
    const Formula* formula;
    Stack arguments;
    std::vector<Input> inputs;
    std::vector<size_t> saved_arguments{};  // positions in the schema

    // Runs the formula. `saved` holds the saved arguments, and then the saved results.
    Tensors gradients(const Tensors& grads, const Tensors& saved) &&;
  };

  Tensors apply(Tensors&& grads) override;
  Outline outline_for_this_pass() const;
  Tensors unpack();

  Outline call_;
  std::shared_ptr<const Part> part_;  // null for an ordinary call
  std::vector<torch::autograd::SavedVariable> saved_;
};

}  // namespace dimwise
