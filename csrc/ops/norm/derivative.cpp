// The derivative formulas of the norms and of normalize. All go through _norm_adjoint, with norms
// in float64.
#include <ATen/ops/imag.h>
#include <ATen/ops/real.h>

#include "glue/autograd/stored.h"
#include "glue/autograd/tools.h"

namespace dimwise {
namespace {

// Returns each slice's norm in float64, with the reduced dims kept.
Tensor unrounded_norm(const Arguments& call) {
  return call.pass_to("_norm", {{"ord", call.order()}, {"keepdim", true}})[0];
}

bool has_order(const Arguments& call) { return call.order() != 0; }

Results saving_norm(const Arguments& call) {
  return call.pass_to(std::isinf(call.order()) ? "_saving_extreme_norm" : "_saving_norm",
                      {{"ord", call.order()}});
}

// `norm`, `grad` and `ties` must broadcast to the input. A slice whose norm is 0 gets 0, as in
// torch.
Tensor norm_gradient(const Record& call, const Slices& slices, const Tensor& norm,
                     const Tensor& grad, const Tensor& ties = {}) {
  return adjoint("_norm_adjoint",
                 {self_for_gradient(call), norm, grad, call.order(), slices.dims(), {}, {}, ties});
}

ByArgument norm_backward(const Record& call, const Results& grads) {
  const Slices slices(call);
  const Tensor grad = slices.spread(grads[0]);
  // Order 0 saves no norm, and its gradient reads none, so any tensor can stand in.
  const Tensor norm = has_order(call) ? slices.spread(call.results[0]) : grad;
  // If the count of ties is left out, the adjoint op finds the extreme again. That is needed while
  // tracing; see is_being_traced().
  const Tensor ties =
      call.results.size() > 1 && !is_being_traced() ? slices.spread(call.results[1]) : Tensor();
  return {{"self", norm_gradient(call, slices, norm, grad, ties)}};
}

ByArgument normalize_backward(const Record& call, const Results& grads) {
  const Slices slices(call);
  const Tensor &x = call.self_for_kernels, &grad = grads[0];
  const auto dot = [&](const Tensor& a, const Tensor& b) {
    return dimwise::sum(a, slices.dims(), true, at::kDouble, b);
  };
  const Tensor overlap = x.is_complex()
                             ? dot(at::real(x), at::real(grad)) + dot(at::imag(x), at::imag(grad))
                             : dot(x, grad);
  const NamedValues given{{"self", x},           {"norm", unrounded_norm(call)}, {"grad", overlap},
                          {"ord", call.order()}, {"dim", slices.dims()},         {"direct", grad}};
  return {{"self", adjoint_of(call, "_norm_adjoint", given)}};
}

Results normalize_forward(const Record& given, const ByArgument& tangents) {
  Record call = given;
  call.unrounded = true;
  const Slices slices(call);
  // The result is x / divisor, with divisor = max(norm, eps). Its tangent is (dx - x / divisor *
  // growth) / divisor, where `growth` is the norm's tangent, or 0 if the norm is below eps.
  const Tensor norm = unrounded_norm(call), divisor = norm.clamp_min(call.real("eps")),
               is_clamped = norm.lt(call.real("eps"));
  const Tensor tangent = wide(tangents["self"]);
  const Tensor partials =
      norm_gradient(call, slices, norm, is_clamped.logical_not().to(at::kDouble));
  const Tensor growth = real_part(slices.total(partials.conj() * tangent));
  return {(tangent - wide(call.self()) / divisor * growth) / divisor};
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  const std::vector<Formula::Saved> self{{"self"}};
  Formula formula{norm_backward, forward_by_transposing, self};
  save_to_differentiate(library, {"vector_norm", "norm"}, saving_norm, has_order, formula);
  formula.saves_results = {0};
  differentiate(library, {"_norm"}, formula);
  formula.rounded_results = 1;
  differentiate(library, {"_saving_norm"}, formula);
  formula.saves_results = {0, 1}, formula.constant_results = {1};
  differentiate(library, {"_saving_extreme_norm"}, formula);
  differentiate(library, {"normalize"}, {normalize_backward, normalize_forward, self});
}

}  // namespace dimwise
