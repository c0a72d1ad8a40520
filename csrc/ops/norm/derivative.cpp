// Derivatives of the norms and normalize.
#include <ATen/ops/ones_like.h>
#include <ATen/ops/where.h>
#include <ATen/ops/zeros_like.h>

#include "glue/autograd/tools.h"

namespace dimwise {
namespace {

Tensor unrounded_norm(const Arguments& call, bool keepdim) {
  return invoke("_norm", {call["self"], call.order(), call["dim"], keepdim, call["dtype"]})[0];
}

Results as_unrounded_norm(const Arguments& call) {
  return {unrounded_norm(call, call.flag("keepdim"))};
}

// `norm` and `grad` broadcast to the input. Zeros, and a norm of 0, get 0 as in torch.
Tensor norm_gradient(const Record& call, const Slices& slices, const Tensor& norm,
                     const Tensor& grad) {
  const double order = call.order();
  const Tensor& x = call.self();
  if (order == 0) return at::zeros_like(x);
  if (order == 1 && !x.is_complex()) return x.sgn() * rounded(call, grad);
  const Tensor vanishes = norm.eq(0), unit = replaced(norm, vanishes, 1);
  if (order == 2) return affine(self_for_gradient(call), {}, {}, unit, replaced(grad, vanishes, 0));

  const Tensor size = wide(x).abs();
  if (std::isinf(order)) {
    const Tensor wins =
        size.eq((order > 0 ? amax : amin)(size, slices.dims(), true)).logical_or(size.isnan());
    return times_or_zero(wide(x).sgn(), at::where(wins, grad / slices.total(wins), 0));
  }
  const Tensor is_flat = size.eq(0).logical_or(vanishes);
  const Tensor slope = wide(x).sgn() * (replaced(size, is_flat, 1) / unit).pow(order - 1);
  return times_or_zero(replaced(slope, is_flat, 0), grad);
}

ByArgument norm_backward(const Record& call, const Results& grads) {
  const Slices slices(call);
  return {{"self",
           norm_gradient(call, slices, slices.spread(call.results[0]), slices.spread(grads[0]))}};
}

// y = x / divisor, where the divisor follows the norm unless eps has taken over.
struct Normalized {
  Tensor norm, divisor, is_clamped;

  explicit Normalized(const Record& call) : norm(unrounded_norm(call, true)) {
    divisor = norm.clamp_min(call.real("eps"));
    is_clamped = norm.lt(call.real("eps"));
  }
};

ByArgument normalize_backward(const Record& call, const Results& grads) {
  const Slices slices(call);
  const auto [norm, divisor, is_clamped] = Normalized(call);
  const Tensor &x = call.self(), &grad = grads[0];
  const Tensor overlap = x.is_complex()
                             ? real_part(slices.total(times_or_zero(wide(x).conj(), wide(grad))))
                             : dimwise::sum(x, slices.dims(), true, at::kDouble, grad);
  // A slice that has no effect on the loss gets 0, even if its norm is NaN.
  const Tensor unit = replaced(divisor, overlap.eq(0).logical_and(divisor.isnan()), 1);
  const Tensor pull = replaced(-overlap / unit / unit, is_clamped, 0);
  return {{"self", affine(grad, {}, {}, unit, at::ones_like(unit)) +
                       norm_gradient(call, slices, norm, pull)}};
}

Results normalize_forward(const Record& given, const ByArgument& tangents) {
  Record call = given;
  call.unrounded = true;
  const Slices slices(call);
  const auto [norm, divisor, is_clamped] = Normalized(call);
  const Tensor tangent = wide(tangents["self"]);
  const Tensor partials =
      norm_gradient(call, slices, norm, is_clamped.logical_not().to(at::kDouble));
  const Tensor growth = real_part(slices.total(partials.conj() * tangent));
  return {(tangent - wide(call.self()) / divisor * growth) / divisor};
}

}  // namespace

TORCH_LIBRARY_IMPL(dimwise, Autograd, library) {
  const std::vector<Formula::Saved> self{{"self"}};
  expand_to_differentiate(library, {"vector_norm", "norm"}, as_unrounded_norm);
  differentiate(library, {"_norm"},
                {norm_backward, forward_by_transposing<norm_backward>, self, {0}});
  differentiate(library, {"normalize"}, {normalize_backward, normalize_forward, self});
}

}  // namespace dimwise
