// Derivatives of skewness and kurtosis.
//
// Under autograd each op is _higher_moments, rounded. With z = (x - mean) / deviation, and m[k] for
// the mean of z^k, one of n elements moves
//
//   the mean        by  1 / n
//   the deviation   by  z / n
//   m[k]            by  k (z^(k-1) - m[k] z - m[k-1]) / (n deviation)
//
// So any gradient is a cubic in z, whose coefficients come from the saved results alone.
#include <ATen/ops/zeros_like.h>

#include <array>

#include "ops/higher_moments/decomposition.h"

namespace dimwise::higher_moments {
namespace {

template <int Order>
Results as_unrounded(const Arguments& call) {
  return invoke("_higher_moments", {call["self"], call["dim"], call["keepdim"], call["bias"], Order,
                                    call.skips_nan()});
}

ByArgument backward(const Record& call, const Results& grads) {
  const auto has_grad = [&](Result result) { return grads[result].defined(); };
  if (std::ranges::none_of(std::array{kStatistic, kMean, kDeviation, kSkewness}, has_grad))
    return {};
  const Slices slices(call);
  const auto saved = [&](Result result) { return slices.spread(call.results[result]); };
  const Tensor count = saved(kCount), deviation = saved(kDeviation);

  // A constant has no derivative, and the NaN of too few values stays whatever they are. Both get
  // 0. Where it is an element that is not finite, `scale` is NaN, and hands that on.
  const Tensor is_stuck = saved(kStatistic).isnan().logical_and(deviation.isfinite());
  const auto grad = [&](Result of) { return replaced(slices.spread(grads[of]), is_stuck, 0); };
  const Tensor scale = replaced(deviation, is_stuck, 1).reciprocal();

  std::array<Tensor, 4> c;
  c.fill(at::zeros_like(count));
  // For gain m[k], which has this value.
  const auto add_moment = [&](Result of, int k, const Tensor& gain, const Tensor& value) {
    const Tensor slope = times_or_zero(grad(of), scale) * (k / count), lead = slope * gain;
    c[k - 1] = c[k - 1] + lead;
    c[1] = c[1] - slope * finite_or_zero(value);
    c[0] = c[0] - (k == 3 ? lead : lead * finite_or_zero(saved(kSkewness)));
  };
  if (has_grad(kMean)) c[0] = grad(kMean) / count;
  if (has_grad(kDeviation)) c[1] = grad(kDeviation) / count;
  if (has_grad(kSkewness)) add_moment(kSkewness, 3, at::ones_like(count), saved(kSkewness));
  if (has_grad(kStatistic)) {
    const auto [gain, shift] = Correction::of(order_of(call), call.flag("bias"), count);
    add_moment(kStatistic, order_of(call), gain, saved(kStatistic) + shift);
  }
  return {{"self", adjoint("_cubic", {self_for_gradient(call), saved(kMean), saved(kResidual),
                                      scale, c[0], c[1], c[2], c[3], call.skips_nan()})}};
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  expand_to_differentiate(library, {"skew", "nanskew"}, as_unrounded<3>);
  expand_to_differentiate(library, {"kurtosis", "nankurtosis"}, as_unrounded<4>);
  differentiate(library, {"_higher_moments"},
                {.backward = backward,
                 .forward = forward_by_transposing<backward>,
                 .saves = {{"self"}},
                 .saves_results = {kStatistic, kMean, kResidual, kDeviation, kSkewness, kCount},
                 .constant_results = {kResidual, kCount}});
}

}  // namespace dimwise::higher_moments
