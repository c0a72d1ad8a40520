// Registers the derivatives of ops. A family gives a formula or an expansion, and gets a kernel on
// the Autograd key that attaches a node and sets tangents, as ATen's generated code does. Only that
// form works with torch.func, nested forward mode and the compiler alike.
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

  // Returns an undefined tensor, which stands for zero, if the argument has no entry.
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
  bool is_wanted;  // Whether a derivative with respect to this argument is wanted.
};

struct Formula;

// A call, as a formula sees it. Tensors that the formula did not ask to save are undefined.
class Record : public Arguments {
 public:
  // Passes the tensors of `arguments` through as_stored().
  Record(const c10::OperatorHandle& op, Stack& arguments, Results results,
         c10::ArrayRef<Input> inputs);

  // Returns null for an argument that was None.
  const Input* input(std::string_view argument) const;
  bool wants(std::string_view argument) const;
  // Returns the sizes of self, broadcast with those of its partner if the op has one.
  at::SymIntArrayRef sizes() const { return sizes_; }
  int64_t rank() const { return std::ssize(sizes()); }

  Results results;
  c10::ArrayRef<Input> inputs;
  const Formula* formula = nullptr;
  // If true, a reduction's backward formula gives float64 gradients. See forward_by_transposing().
  bool unrounded = false;
  // self as it was before as_stored(). A kernel reads stored values anyway, so it needs no such
  // copy.
  Tensor self_for_kernels;

 private:
  at::SymDimVector sizes_;
};

struct Formula {
  // Names an argument to save. With `only_for`, it is saved only if the derivative with respect to
  // that other argument is wanted.
  struct Saved {
    const char* argument;
    const char* only_for = nullptr;
    bool or_to_skip_nan = false;  // If true, a call that skips NaN saves the argument in any case.
  };

  // Gradients may have any shape that sums to their argument's, and any dtype. Some of `grads` may
  // be undefined, but not all.
  ByArgument (*backward)(const Record& call, const Results& grads) = nullptr;
  Results (*forward)(const Record& call, const ByArgument& tangents) = nullptr;
  std::vector<Saved> saves{};
  std::vector<size_t> saves_results{};
  // The indices of floating results that are not differentiated.
  std::vector<size_t> constant_results{};
  // The number of leading results that are rounded copies of the results after them. The formula
  // does not see these, and its indices skip them. The gradient of each is added to that of its
  // unrounded result, with no cast beforehand.
  size_t rounded_results = 0;
  // If this is set, the node saves every tensor argument, and `backward` differentiates this
  // function.
  Results (*expansion)(const Arguments& call) = nullptr;
};

// An expansion computes an op's results with other ops. The caller casts them to the op's dtypes.
using Expansion = Results (*)(const Arguments& call);

// A formula that serves only the calls for which `applies` is true.
struct PartialFormula {
  bool (*applies)(const Arguments& call) = nullptr;
  Formula formula{};
};

using Names = std::initializer_list<const char*>;

// Gives `formula` to some ops. An op whose results are all integers takes an empty formula.
void differentiate(torch::Library& library, Names ops, const Formula& formula);
// Has some ops replaced by their expansion whenever a derivative is wanted, except in the calls
// that `preferred` serves.
//
// torch.func records every backward pass, though few are differentiated again. So under torch.func
// a private op runs its kernel, and leaves a node that expands the op only if that node is run.
void expand_to_differentiate(torch::Library& library, Names ops, Expansion expansion,
                             const PartialFormula& preferred = {});

using Saving = std::function<Results(const Arguments& call)>;

// Returns the function that passes a call on to `op`. See Arguments::pass_to().
inline Saving passing_to(const char* op, const NamedValues& given = {}) {
  return [=](const Arguments& call) { return call.pass_to(op, given); };
}

// Has some public ops replaced by a saving op whenever a derivative is wanted. The saving op's
// kernel writes their results and the statistics for backward in one pass, and `saving` calls it.
// No node may save a result that the user gets, since the user may change it in place. A call for
// which `applies` is false keeps its own op, with the formula `otherwise`.
void save_to_differentiate(torch::Library& library, Names ops, const Saving& saving,
                           bool (*applies)(const Arguments&) = nullptr,
                           const Formula& otherwise = {});

// The Python package passes in torch.func.vjp, which C++ lacks. It returns the gradients of
// `inputs`, given the gradients of the function's results.
using Tensors = std::vector<Tensor>;
using VectorJacobianProduct = Tensors (*)(const std::function<Tensors(const Tensors&)>& function,
                                          const Tensors& inputs, const Tensors& grads);
void differentiate_expansions_with(VectorJacobianProduct vjp);
Tensors gradients_of(const std::function<Tensors(const Tensors&)>& function, const Tensors& inputs,
                     const Tensors& grads);

}  // namespace dimwise
