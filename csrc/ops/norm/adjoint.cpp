// The adjoint op of a norm and of normalize. It takes the input, its norms and their gradient, and
// gives the gradient of the input. map.h has its kernel.
#include "glue/autograd/adjoint.h"

#include <ATen/ops/where.h>

namespace dimwise {
namespace {

// An element of 0, or a slice whose norm is 0, gets a gradient of 0, as in torch. If `direct` is
// given, direct / divisor is added to the gradient.
//
// With `eps` the op is the adjoint of y = x / max(norm, eps). `direct` is then y's gradient, and
// `grad` its dot product with x, so that the norm's gradient is -grad / norm^2.
class NormAdjoint final : public InputAdjoint {
 public:
  using InputAdjoint::InputAdjoint;

  static Tensor expand(const Arguments& call) {
    const Tensor& direct = call.tensor("direct");
    Tensor grad = wide(call.tensor("grad")), divisor = call.tensor("divisor");
    if (!call["eps"].isNone()) {
      const Tensor &norm = call.tensor("norm"), clamped = norm.clamp_min(call.real("eps"));
      // A slice that has no effect on the loss gets 0, even if its norm is NaN.
      divisor = replaced(clamped, grad.eq(0).logical_and(clamped.isnan()), 1);
      grad = replaced(-grad / divisor / divisor, norm.lt(call.real("eps")), 0);
    }
    Tensor through_norm = of_norm(call, grad);
    if (!direct.defined()) return through_norm;
    return through_norm + (divisor.defined() ? wide(direct) / divisor : direct);
  }

  void run(at::TensorList results) const override {
    const double order = call.order();
    // A 2-norm is a standard deviation about 0 with a divisor of 1, so it shares that map.
    if (order == 2 && call["direct"].isNone() && call["eps"].isNone()) {
      return MapPlan(self(), {}, parameters({kZero, kZero, "norm", "grad"}), results[0])
          .run<MapCall>(MapCall::Affine, false, false, SpreadOptions{true, true});
    }
    const bool normalizes = !call["eps"].isNone();
    Results found{call.tensor("norm"), call.tensor("ties")};
    if (std::isinf(order) && !found[1].defined()) {
      found = reduce(self(), launching(TiesCall{element_for({self()}), order > 0, false, true}),
                     {at::kDouble, at::kDouble}, {}, {TiesCall::kTies});
    }
    MapPlan(self(), call.tensor("direct"),
            {found[0],
             call.tensor("grad"),
             {found[1], 1},
             {call.tensor(normalizes ? "norm" : "divisor"), 1}},
            results[0])
        .run<NormGradientCall>(order, normalizes, normalizes ? call.real("eps") : 0);
  }

 private:
  static Tensor of_norm(const Arguments& call, const Tensor& grad) {
    const double order = call.order();
    const Tensor x = wide(call.self()), size = x.abs();
    const Tensor& norm = call.tensor("norm");
    if (order == 0) return x.new_zeros_symint(x.sym_sizes());
    if (order == 1) return times_or_zero(x.sgn(), grad);
    if (std::isinf(order)) {
      const Tensor wins = size.eq((order > 0 ? amax : amin)(size.detach(), dims_of(call), true));
      const Tensor ties = dimwise::sum(wins, dims_of(call), true, at::kDouble).clamp_min(1);
      return times_or_zero(x.sgn(), at::where(wins, grad / ties, 0));
    }
    const Tensor vanishes = norm.eq(0), unit = replaced(norm, vanishes, 1);
    if (order == 2) return affine(x, {.unit = unit, .slope = replaced(grad, vanishes, 0)});
    const Tensor is_flat = size.eq(0).logical_or(vanishes);
    const Tensor slope = x.sgn() * (replaced(size, is_flat, 1) / unit).pow(order - 1);
    return times_or_zero(replaced(slope, is_flat, 0), grad);
  }
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  define_adjoint<NormAdjoint>(
      library, "_norm_adjoint",
      "Tensor self, Tensor norm, Tensor grad, Scalar ord, int[1] dim, "
      "Tensor? direct=None, Tensor? divisor=None, Tensor? ties=None, float? eps=None");
}

}  // namespace dimwise
