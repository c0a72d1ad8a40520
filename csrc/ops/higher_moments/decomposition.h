// Skewness and kurtosis written with ATen's ops, for exported programs and for second derivatives.
// Each decomposition takes a call's arguments, and gives the same results as the op.
#pragma once

#include <ATen/ops/ones_like.h>

#include <cmath>

#include "glue/autograd/tools.h"

namespace dimwise::higher_moments {

// The results of _higher_moments.
enum Result : uint8_t { kStatistic, kMean, kResidual, kDeviation, kSkewness, kCount, kResults };

inline void check_real(const Meta& meta) {
  TORCH_CHECK(!meta.self().is_complex(), meta.op, "(): input must be real, but has dtype ",
              meta.self().scalar_type());
}

inline int order_of(const Arguments& call) {
  const int64_t order = call.integer("order");
  TORCH_CHECK(order == 3 || order == 4, call.name(), "(): order must be 3 or 4, but is ", order);
  return int(order);
}

inline Tensor finite_or_zero(const Tensor& x) { return replaced(x, is_not_finite(x), 0); }

// The statistic is gain * mean(z^order) - shift, for standardised values z. shape.h has the
// formulas.
struct Correction {
  Tensor gain, shift;

  // The count is clamped so that gain and shift stay finite, and no NaN reaches a gradient.
  static Correction of(int order, bool bias, const Tensor& count) {
    const Tensor one = at::ones_like(count);
    if (bias) return {one, one * (order == 3 ? 0 : 3)};
    const Tensor n = count.clamp_min(order);
    if (order == 3) return {(n * (n - 1)).sqrt() / (n - 2), one * 0};
    const Tensor common = (n - 1) / ((n - 2) * (n - 3));
    return {(n + 1) * common, 3 * (n - 1) * common};
  }
};

inline Results moments_in_aten(const Arguments& call, int order) {
  const Tensor x = wide(call.self());
  const at::DimVector dims = dims_of(call);
  const auto present = [&](const Tensor& terms) {
    return call.skips_nan() ? replaced(terms, x.isnan(), 0) : terms;
  };
  const Tensor count = present(at::ones_like(x)).sum(dims, true);
  const auto mean_of = [&](const Tensor& terms) { return present(terms).sum(dims, true) / count; };

  const Tensor mean = mean_of(x), residual = mean_of(x - mean);
  const Tensor distance = present(x - mean - residual), variance = mean_of(distance * distance);
  const Tensor is_constant = variance.eq(0), unit = replaced(variance, is_constant, 1).sqrt();
  const Tensor z = distance / unit, cube = z * z * z, skewness = mean_of(cube);

  const bool bias = call.flag("bias");
  const auto [gain, shift] = Correction::of(order, bias, count);
  const Tensor statistic = gain * (order == 3 ? skewness : mean_of(cube * z)) - shift;
  const Tensor has_none = bias ? is_constant : is_constant.logical_or(count.lt(order));
  const Tensor deviation = replaced(unit, is_constant, 0);
  Results results{replaced(statistic, has_none, NAN),   mean, residual, deviation,
                  replaced(skewness, is_constant, NAN), count};
  for (Tensor& result : results) result = call.flag("keepdim") ? result : result.squeeze(dims);
  return results;
}

inline Results unrounded_in_aten(const Arguments& call) {
  return moments_in_aten(call, order_of(call));
}

inline Results saving_in_aten(const Arguments& call) {
  Results results = unrounded_in_aten(call);
  const at::ScalarType dtype = floating_dtype(call.self().scalar_type());
  results.insert(results.begin(),
                 results[kStatistic].to(dtype, /*non_blocking=*/false, /*copy=*/true));
  return results;
}

// Returns the gradient of x, given the results of _higher_moments and the gradients of any of them.
// All of these must broadcast to x.
Tensor cubic_gradient(const Arguments& call, const Tensor& x, const Results& results,
                      const Results& grads);

template <int Order>
Results statistic_in_aten(const Arguments& call) {
  return {moments_in_aten(call, Order)[kStatistic].to(floating_dtype(call.self().scalar_type()))};
}

}  // namespace dimwise::higher_moments
