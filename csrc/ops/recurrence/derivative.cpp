// Derivatives of linear_recurrence and of its transpose.
#include "ops/recurrence/derivative.h"

#include <ATen/ops/ones.h>
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>

namespace dimwise {
namespace {

// A part's sizes do not tell what is broadcast, and all parts must take the same way.
bool is_broadcast(const Input& input, const Tensor& grad) {
  bool found = Part::current() || std::ssize(input.sizes) < grad.dim();
  for (int64_t d = 0; d < grad.dim() && !found; ++d)
    found = TORCH_GUARD_OR_FALSE(input.sizes[d].sym_ne(grad.sym_size(d)));
  return found;
}

ByArgument recurrence_backward(const Record& call, const Results& grads) {
  const Tensor &a = call.tensor("a"), &grad = grads[0], &initial = call.tensor("initial");
  const Line line(call, grad.dim());
  const Input& terms = *call.input("b");
  // Unless it was saved, only its shape and dtype matter.
  const Tensor b =
      call.tensor("b").defined()
          ? call.tensor("b")
          : at::zeros({}, grad.options().dtype(terms.dtype)).expand_symint(terms.sizes);
  const Tensor start = initial.defined() ? as_one_step(initial, line.dim, grad.dim()) : initial;
  const auto gradient_of = [&](RecurrenceArgument of) {
    return adjoint("_recurrence_gradient",
                   {grad, a, b, start, line.dim, line.reverse, int64_t{of}});
  };

  ByArgument gradients;
  if (call.wants("a")) gradients.set("a", gradient_of(kOfA));
  if (call.wants("b")) {
    gradients.set("b", is_broadcast(terms, grad)
                           ? gradient_of(kOfB)
                           : line.adjoint(a, grad, at::ones({}, grad.options())));
  }
  if (call.wants("initial")) {
    const Tensor gradient = gradient_of(kOfInitial);
    gradients.set("initial", initial.dim() == grad.dim() ? gradient : gradient.squeeze(line.dim));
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
  differentiate(library, {"linear_recurrence"},
                {recurrence_backward, recurrence_forward, {{"a"}, {"b", "a"}, {"initial"}}});
  expand_to_differentiate(library, {"_recurrence_adjoint"}, expand_adjoint);
}

}  // namespace dimwise
