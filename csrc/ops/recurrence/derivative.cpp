// Derivatives of linear_recurrence and of its transpose.
#include <ATen/ops/ones.h>
#include <ATen/ops/where.h>
#include <ATen/ops/zeros_like.h>

#include "glue/autograd/scans.h"
#include "ops/recurrence/op.h"

namespace dimwise {
namespace {

// The unrounded h that each factor multiplies.
Tensor previous_states(const Record& call, const Line& line) {
  const Tensor b = terms_of_recurrence(call.tensor("a"), call.tensor("b"));
  if (!call.input("initial")) return line.delayed(line.recur(call.tensor("a"), wide(b)));
  const Tensor& initial = call.tensor("initial");
  return at::where(line.is_first(b), wide(as_one_step(initial, line.dim, b.dim())),
                   line.delayed(line.recur(call.tensor("a"), wide(b), initial)));
}

ByArgument recurrence_backward(const Record& call, const Results& grads) {
  const Tensor &a = call.tensor("a"), &grad = grads[0];
  const Line line(call, grad.dim());
  ByArgument gradients;
  // The gradient of what is broadcast is a sum, whose terms must not be rounded first. A part's
  // sizes do not tell what is broadcast, and all parts must use one dtype.
  const auto grad_for = [&](const char* argument) {
    const at::SymDimVector& sizes = call.input(argument)->sizes;
    bool is_summed = Part::current() || std::ssize(sizes) < grad.dim();
    for (int64_t d = 0; d < grad.dim() && !is_summed; ++d)
      is_summed = TORCH_GUARD_OR_FALSE(sizes[d].sym_ne(grad.sym_size(d)));
    return is_summed ? wide(grad) : grad;
  };
  if (call.wants("b"))
    gradients.set("b", line.adjoint(a, grad_for("b"), at::ones({}, grad.options())));
  if (call.wants("a"))
    gradients.set("a", line.adjoint(a, grad_for("a"), previous_states(call, line)));
  if (call.wants("initial")) {
    const Tensor first = line.adjoint(a, wide(grad), at::where(line.is_first(grad), a, 0));
    gradients.set("initial",
                  dimwise::sum(first, line.dim, call.tensor("initial").dim() == grad.dim()));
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

TORCH_LIBRARY_IMPL(dimwise, Autograd, library) {
  differentiate(library, {"linear_recurrence"},
                {recurrence_backward, recurrence_forward, {{"a"}, {"b", "a"}, {"initial"}}});
  expand_to_differentiate(library, {"_recurrence_adjoint"}, expand_adjoint);
}

}  // namespace dimwise
