// The autograd formulas of skewness and kurtosis, which turn the gradients of a call's results into
// the gradient of its input. Under autograd, each op runs as _saving_higher_moments.
//
// Let z = (x - mean) / deviation, and let m[k] be the mean of z^k over n elements. The derivatives
// by element i are
//
//   of the mean        1 / n
//   of the deviation   z[i] / n
//   of z[j]            ((i == j) - 1 / n - z[i] z[j] / n) / deviation
//   of m[k]            k (z[i]^(k-1) - m[k] z[i] - m[k-1]) / (n deviation)
//
// where the last line is the mean over j of k z[j]^(k-1) times the line before it. So any gradient
// is a cubic in z, whose coefficients come from the saved results alone.
#include <ATen/ops/zeros_like.h>

#include <array>

#include "ops/higher_moments/decomposition.h"

namespace dimwise::higher_moments {
namespace {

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

  // A constant slice has no derivative, and a slice of too few values is NaN whatever they are.
  // Both get a gradient of 0. If an element is not finite, `scale` is NaN, and so is the gradient.
  const Tensor has_zero_gradient = results[kStatistic].isnan().logical_and(deviation.isfinite());
  const auto grad = [&](Result of) { return replaced(wide(grads[of]), has_zero_gradient, 0); };
  const Tensor scale = replaced(deviation, has_zero_gradient, 1).reciprocal();

  std::array<Tensor, 4> c;
  c.fill(at::zeros_like(count));
  // Adds the coefficients for the result `of`, through its term gain * m[k], which equals `value`.
  // m[k-1] is 1 for k = 3, and the skewness for k = 4.
  const auto add_moment = [&](Result of, int k, const Tensor& gain, const Tensor& value) {
    const Tensor slope = times_or_zero(grad(of), scale) * (count.reciprocal() * k),
                 leading = slope * gain;
    c[k - 1] = c[k - 1] + leading;
    c[1] = c[1] - slope * finite_or_zero(value);
    c[0] = c[0] - (k == 3 ? leading : leading * finite_or_zero(results[kSkewness]));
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
  save_to_differentiate(library, {"skew", "nanskew"},
                        passing_to("_saving_higher_moments", {{"order", 3}}));
  save_to_differentiate(library, {"kurtosis", "nankurtosis"},
                        passing_to("_saving_higher_moments", {{"order", 4}}));
  Formula formula{.backward = backward,
                  .forward = forward_by_transposing,
                  .saves = {{"self"}},
                  .saves_results = {kStatistic, kMean, kResidual, kDeviation, kSkewness, kCount},
                  .constant_results = {kResidual, kCount}};
  differentiate(library, {"_higher_moments"}, formula);
  formula.rounded_results = 1;
  differentiate(library, {"_saving_higher_moments"}, formula);
}

}  // namespace dimwise::higher_moments
