// Autograd for every op, from a table of formulas. Like the code that ATen generates, it is a
// kernel on the Autograd key that attaches a node and sets tangents: the only form that torch.func,
// nested forward mode and the compiler all see through.
#pragma once

#include <torch/library.h>

#include "glue/call/arguments.h"

namespace dimwise {

// Gradients or tangents, by the names of the arguments that they belong to.
class ByArgument {
 public:
  ByArgument() = default;
  ByArgument(std::initializer_list<std::pair<std::string_view, Tensor>> entries)
      : entries_(entries) {}

  // Undefined, which stands for zero, if there is none.
  Tensor operator[](std::string_view argument) const;
  void set(std::string_view argument, Tensor tensor) {
    entries_.emplace_back(argument, std::move(tensor));
  }

 private:
  c10::SmallVector<std::pair<std::string_view, Tensor>, 3> entries_;
};

// What is known of a tensor argument even if it was not saved.
struct Input {
  size_t position;
  at::SymDimVector sizes;
  at::ScalarType dtype;
  bool is_wanted;  // whether a derivative by it is
};

struct Formula;

// A call, as a formula sees it. Tensors that the formula did not ask to save are undefined.
class Record : public Arguments {
 public:
  // Passes the tensors of `arguments` through as_stored().
  Record(const c10::OperatorHandle& op, Stack& arguments, Results results,
         c10::ArrayRef<Input> inputs);

  // Null for an argument that was None.
  const Input* input(std::string_view argument) const;
  bool wants(std::string_view argument) const;
  // Of self, after it has grown by its partner.
  at::SymIntArrayRef sizes() const { return sizes_; }
  int64_t rank() const { return std::ssize(sizes()); }

  Results results;
  c10::ArrayRef<Input> inputs;
  const Formula* formula = nullptr;
  // Asks a reduction's backward formula for float64 gradients. See forward_by_transposing().
  bool unrounded = false;
  // self before as_stored(), which a kernel has no need of.
  Tensor self_for_kernels;

 private:
  at::SymDimVector sizes_;
};

struct Formula {
  // An argument to save: always, or only for the derivative by another one.
  struct Saved {
    const char* argument;
    const char* only_for = nullptr;
    bool or_to_skip_nan = false;  // so it is also saved by a call that skips NaN
  };

  // Gradients may have any shape that sums to their argument's, and any dtype. Some of `grads` may
  // be undefined, but not all.
  ByArgument (*backward)(const Record& call, const Results& grads) = nullptr;
  Results (*forward)(const Record& call, const ByArgument& tangents) = nullptr;
  std::vector<Saved> saves{};
  std::vector<size_t> saves_results{};
  // Floating results that are constants as far as derivatives go.
  std::vector<size_t> constant_results{};
  // The op starts with so many results that are the next ones, rounded. The formula neither sees
  // nor counts them: their gradients join those of the unrounded ones, and keep their dtype.
  size_t rounded_results = 0;
  // For a formula that saves every tensor and differentiates this.
  Results (*expansion)(const Arguments& call) = nullptr;
};

// Other ops that give the same results, before they are cast to the op's dtypes.
using Expansion = Results (*)(const Arguments& call);

using Names = std::initializer_list<const char*>;

// With an empty formula, for ops whose results are all integers.
void differentiate(torch::Library& library, Names ops, const Formula& formula);
// For ops that are replaced by their expansion whenever a derivative is wanted.
//
// torch.func records every backward pass, though few are differentiated again. So there a private
// op keeps its kernel, and leaves a node that expands it only if it is run.
void expand_to_differentiate(torch::Library& library, Names ops, Expansion expansion);

// For public reductions that are replaced by a saving op, whose kernel writes their results and the
// statistics for backward at once. `saving` calls it, and no node may save the results that the
// user gets. A call for which `applies` is false keeps its own op, and has the formula `otherwise`.
void save_to_differentiate(torch::Library& library, Names ops, Expansion saving,
                           bool (*applies)(const Arguments&) = nullptr,
                           const Formula& otherwise = {});

// torch.func.vjp, which only Python has: the gradients of `inputs`, from those of the results.
using Tensors = std::vector<Tensor>;
using VectorJacobianProduct = Tensors (*)(const std::function<Tensors(const Tensors&)>& function,
                                          const Tensors& inputs, const Tensors& grads);
void differentiate_expansions_with(VectorJacobianProduct vjp);

}  // namespace dimwise
