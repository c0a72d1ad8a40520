// Derivatives of covariance and correlation. Of n pairs (x, y), with z for a standardised value,
// one x moves
//
//   the covariance     by  (y - mean y) / (n - correction)
//   the correlation r  by  (z of y - r z of x) / (n deviation of x)
#include <ATen/ops/ones_like.h>

#include "glue/autograd/tools.h"
#include "glue/call/weights.h"

namespace dimwise::covariance {
namespace {

struct Marginal {
  Tensor values, deviation, mean, residual;

  Marginal(const Record& call, const Slices& slices, const Tensor& given) : values(given) {
    const Tensor filled = filling_slices(values, call.sizes(), call.reduced_dims(call.rank()));
    const Results moments = invoke("_moments", {filled, slices.dims(), 0, true, {}, {}, true});
    deviation = moments[0], mean = moments[1], residual = moments[2];
  }
};

template <bool Correlates>
ByArgument backward(const Record& call, const Results& grads) {
  const Slices slices(call);
  const Tensor grad = wide(slices.spread(grads[0])), count = slices.count(grad.options());
  const Marginal first(call, slices, call.self_for_kernels),
      second(call, slices, call.tensor("other"));

  const auto gradient = [&](const Marginal& x, const Marginal& y) {
    Tensor x_unit = at::ones_like(count), y_unit = x_unit, x_slope = 0 * x_unit, y_slope;
    if (Correlates) {  // beside a constant there is no derivative, and the gradient is 0
      const Tensor is_idle = x.deviation.eq(0) | y.deviation.eq(0) | grad.eq(0);
      const auto tamed = [&](const Tensor& value) {
        return replaced(value, is_idle & (is_wild(value) | value.eq(0)), 1);
      };
      x_unit = tamed(x.deviation), y_unit = tamed(y.deviation);
      y_slope = replaced(grad, x.deviation.eq(0) | y.deviation.eq(0), 0) / count / x_unit;
      x_slope = -times_or_zero(slices.spread(call.results[0]), y_slope);
    } else {
      y_slope = times_or_zero(grad, (count - call.real("correction")).clamp_min(0).reciprocal());
    }
    const Tensor offset =
        -times_or_zero(y.residual / y_unit, y_slope) - times_or_zero(x.residual / x_unit, x_slope);
    const Tensor own = with_rank(x.values, call.rank());
    return adjoint("_two_slopes", {y.values.expand_symint(call.sizes()),
                                   call.unrounded ? wide(own).expand_symint(call.sizes()) : own,
                                   y.mean, y_unit, y_slope, x.mean, x_unit, x_slope, offset});
  };
  ByArgument gradients;
  if (call.wants("self")) gradients.set("self", gradient(first, second));
  if (call.wants("other")) gradients.set("other", gradient(second, first));
  return gradients;
}

Results as_unrounded(const Arguments& call) { return invoke("_correlation", call.values().vec()); }

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  const std::vector<Formula::Saved> both{{"self"}, {"other"}};
  differentiate(library, {"covariance"},
                {backward<false>, forward_by_transposing<backward<false>>, both});
  expand_to_differentiate(library, {"correlation"}, as_unrounded);
  differentiate(library, {"_correlation"},
                {backward<true>, forward_by_transposing<backward<true>>, both, {0}});
}

}  // namespace dimwise::covariance
