// Derivatives of skewness and kurtosis.
//
// Under autograd each op is _saving_higher_moments. With z = (x - mean) / deviation, and m[k] for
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
Results saving(const Arguments& call) {
  return invoke("_saving_higher_moments", {call["self"], call["dim"], call["keepdim"], call["bias"],
                                           Order, call.skips_nan()});
}

ByArgument backward(const Record& call, const Results& grads) {
  const Slices slices(call);
  Results saved, spread;
  for (size_t k = 0; k < kResults; ++k) {
    saved.push_back(slices.spread(call.results[k]));
    spread.push_back(slices.spread(grads[k]));
  }
  const Tensor x = self_for_gradient(call);
  // Only a higher derivative has gradients for the other results.
  if (grads[kMean].defined() || grads[kDeviation].defined() || grads[kSkewness].defined())
    return {{"self", cubic_gradient(call, x, saved, spread)}};
  if (!grads[kStatistic].defined()) return {};
  Stack arguments{x, spread[kStatistic]};
  arguments.insert(arguments.end(), saved.begin(), saved.end());
  arguments.insert(arguments.end(), {call["bias"], call["order"], call.skips_nan()});
  return {{"self", adjoint("_higher_moments_adjoint", std::move(arguments))}};
}

}  // namespace

Tensor cubic_gradient(const Arguments& call, const Tensor& x, const Results& results,
                      const Results& grads) {
  const auto has_grad = [&](Result result) { return grads[result].defined(); };
  const Tensor &count = results[kCount], &deviation = results[kDeviation];

  // A constant has no derivative, and the NaN of too few values stays whatever they are. Both get
  // 0. Where it is an element that is not finite, `scale` is NaN, and hands that on.
  const Tensor is_stuck = results[kStatistic].isnan().logical_and(deviation.isfinite());
  const auto grad = [&](Result of) { return replaced(wide(grads[of]), is_stuck, 0); };
  const Tensor scale = replaced(deviation, is_stuck, 1).reciprocal();

  std::array<Tensor, 4> c;
  c.fill(at::zeros_like(count));
  // For gain m[k], which has this value.
  const auto add_moment = [&](Result of, int k, const Tensor& gain, const Tensor& value) {
    const Tensor slope = times_or_zero(grad(of), scale) * (count.reciprocal() * k),
                 lead = slope * gain;
    c[k - 1] = c[k - 1] + lead;
    c[1] = c[1] - slope * finite_or_zero(value);
    c[0] = c[0] - (k == 3 ? lead : lead * finite_or_zero(results[kSkewness]));
  };
  if (has_grad(kMean)) c[0] = grad(kMean) / count;
  if (has_grad(kDeviation)) c[1] = grad(kDeviation) / count;
  if (has_grad(kSkewness)) add_moment(kSkewness, 3, at::ones_like(count), results[kSkewness]);
  if (has_grad(kStatistic)) {
    const auto [gain, shift] = Correction::of(order_of(call), call.flag("bias"), count);
    add_moment(kStatistic, order_of(call), gain, results[kStatistic] + shift);
  }
  return adjoint("_cubic", {x, results[kMean], results[kResidual], scale, c[0], c[1], c[2], c[3],
                            call.skips_nan()});
}

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  save_to_differentiate(library, {"skew", "nanskew"}, saving<3>);
  save_to_differentiate(library, {"kurtosis", "nankurtosis"}, saving<4>);
  Formula formula{.backward = backward,
                  .forward = forward_by_transposing<backward>,
                  .saves = {{"self"}},
                  .saves_results = {kStatistic, kMean, kResidual, kDeviation, kSkewness, kCount},
                  .constant_results = {kResidual, kCount}};
  differentiate(library, {"_higher_moments"}, formula);
  formula.rounded_results = 1;
  differentiate(library, {"_saving_higher_moments"}, formula);
}

}  // namespace dimwise::higher_moments
