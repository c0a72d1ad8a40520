// The derivative formulas of linear_recurrence and of its transpose. The tangent obeys the same
// recurrence, with the terms db[t] + da[t] h[t-1]. adjoint.cpp derives the gradients.
#include "ops/recurrence/derivative.h"

#include <ATen/ops/ones.h>
#include <ATen/ops/zeros_like.h>

namespace dimwise {
namespace {

// Whether an input was broadcast. In a distributed call this is always true, since one part's sizes
// cannot tell, and all parts must take the same branch.
bool is_broadcast(const Input& input, const Tensor& grad) {
  bool found = Part::current() || std::ssize(input.sizes) < grad.dim();
  for (int64_t d = 0; d < grad.dim() && !found; ++d)
    found = TORCH_GUARD_OR_FALSE(input.sizes[d].sym_ne(grad.sym_size(d)));
  return found;
}

ByArgument recurrence_backward(const Record& call, const Results& grads) {
  const Tensor &a = call.tensor("a"), &grad = grads[0], &initial = call.tensor("initial");
  const Line line(call, grad.dim());
  const Tensor b = saved_or_shape(call, "b", grad);
  const Tensor start = initial.defined() ? as_one_step(initial, line.dim, grad.dim()) : initial;
  const Results fused = has_fused_adjoint(grad)
                            ? invoke("_recurrence_gradients",
                                     {grad, a, b, start, line.dim, line.reverse, call.wants("a"),
                                      call.wants("b"), call.wants("initial"), checkpoints_of(call)})
                            : Results();
  const auto gradient_of = [&](RecurrenceArgument of) {
    // The view drops leading dims of size 1, for which autograd would launch a sum.
    if (!fused.empty()) return fused[of].view_symint(call.input(kRecurrenceArguments[of])->sizes);
    return adjoint("_recurrence_gradient",
                   {grad, a, b, start, line.dim, line.reverse, int64_t{of}});
  };

  ByArgument gradients;
  if (call.wants("a")) gradients.set("a", gradient_of(kOfA));
  if (call.wants("b")) {
    gradients.set("b", !fused.empty() || is_broadcast(*call.input("b"), grad)
                           ? gradient_of(kOfB)
                           : line.adjoint(a, grad, at::ones({}, grad.options())));
  }
  if (call.wants("initial")) {
    const Tensor gradient = gradient_of(kOfInitial);
    gradients.set("initial",
                  initial.dim() == gradient.dim() ? gradient : gradient.squeeze(line.dim));
  }
  return gradients;
}

Results recurrence_forward(const Record& call, const ByArgument& tangents) {
  const Tensor& b = call.tensor("b");
  const Line line(call, call.results[0].dim());
  Tensor terms = wide(call.wants("b") ? tangents["b"] : at::zeros_like(b));
  if (call.wants("a"))
    terms = terms + times_or_zero(wide(tangents["a"]), previous_states(call, line));
  return {line.recur(call.tensor("a"), terms,
                     call.wants("initial") ? OptionalTensor(tangents["initial"]) : std::nullopt)};
}

Results expand_adjoint(const Arguments& call) {
  const Tensor& b = call.tensor("b");
  const Line back = Line(call, b.dim()).opposite();
  const Tensor a = back.delayed(call.tensor("a").expand_symint(b.sym_sizes()));
  return {times_or_zero(back.recur(a, wide(b)), wide(call.tensor("scale")))};
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  differentiate_scans(library, {"linear_recurrence"},
                      {recurrence_backward, recurrence_forward, {{"a"}, {"b", "a"}, {"initial"}}},
                      "_saving_recurrence");
  expand_to_differentiate(library, {"_recurrence_adjoint"}, expand_adjoint);
}

}  // namespace dimwise
