// Derivatives of the variance family.
//
// Under autograd each op is _saving_variance, or with both kinds of weights _moments, rounded. They
// save float64 statistics, from which the gradient is one pass: 2 (x - mean) / freedom for a
// variance, and half of that over a deviation.
#include "ops/variance/aweights.h"
#include "ops/variance/coefficients.h"

namespace dimwise {
namespace {

Results as_moments(const Arguments& call) {
  Tensor weights = call.tensor("weights"), aweights = call.tensor("aweights");
  if (aweights.defined()) {
    const Tensor scale = scale_of_aweights(call, aweights, weights);
    if (scale.defined()) aweights = aweights * scale;
  }
  const bool has_only_aweights = !weights.defined() && aweights.defined();
  if (has_only_aweights) std::swap(weights, aweights);
  const auto or_none = [](const Tensor& x) { return x.defined() ? x : c10::IValue(); };
  Stack arguments{call["self"],      call["dim"],      call["correction"],
                  call["keepdim"],   or_none(weights), call["mean"],
                  call.takes_root(), call.skips_nan(), has_only_aweights};
  if (!aweights.defined()) return invoke("_saving_variance", std::move(arguments));
  arguments.emplace_back(aweights);
  const Results saved = invoke("_moments", std::move(arguments));
  return {saved[0].clone(), saved[1].clone()};  // which the user may change in place
}

bool has_both_weights(const Record& call) {
  return call.input("weights") && call.input("aweights");
}

// The argument that serves as aweights, if any does.
const char* analytic_weights(const Record& call) {
  if (call.input("aweights")) return "aweights";
  return call.flag("analytic") && call.input("weights") ? "weights" : nullptr;
}

Tensor analytic_freedom(const Record& call, const Slices& slices, double correction) {
  return adjoint("_freedom",
                 {call.self_for_kernels, call[analytic_weights(call)], slices.dims(), correction,
                  call.skips_nan(), has_both_weights(call) ? call["weights"] : c10::IValue()});
}

Tensor freedom_of(const Record& call, const Slices& slices, const Tensor& count) {
  const double correction = call.real("correction");
  if (analytic_weights(call)) return analytic_freedom(call, slices, correction);
  const Input* const weights = call.input("weights");
  const double least = correction * (1 + (weights ? rounding_of_weights(weights->dtype) : 0));
  return weights ? replaced(count - correction, count.le(least), 0)
                 : (count - correction).clamp_min(0);
}

ByArgument moments_backward(const Record& call, const Results& grads) {
  const Slices slices(call);
  // Unlike _moments, _saving_variance has a count and a freedom, which only weights move.
  const bool is_saving = grads.size() > VarianceCall::kFreedom;
  const auto of = [&](const Results& each, size_t k) {
    return k < each.size() ? slices.spread(each[k]) : Tensor();
  };
  const Tensor spread = of(call.results, 0), mean = of(call.results, 1),
               residual = of(call.results, 2);
  const Tensor spread_grad = of(grads, 0), mean_grad = of(grads, 1);
  const bool moves_elements = spread_grad.defined() || mean_grad.defined();
  if (!moves_elements && !call.wants("weights")) return {};
  const bool has_count = is_saving && (call.input("weights") || call.skips_nan());
  Tensor count, freedom;
  if (has_count)
    count = of(call.results, VarianceCall::kCount),
    freedom = of(call.results, VarianceCall::kFreedom);

  const bool is_centred = call.input("mean");
  const Tensor centre = is_centred ? call.tensor("mean") : mean,
               low = is_centred ? Tensor() : residual;
  const Tensor &weights = call.tensor("weights"), &aweights = call.tensor("aweights");
  ByArgument gradients;
  if (is_saving && moves_elements && call.wants("self")) {
    gradients.set("self", adjoint("_variance_adjoint",
                                  {self_for_gradient(call), spread_grad, mean_grad, centre, low,
                                   spread, count, freedom, weights, slices.dims(),
                                   call.real("correction"), call.takes_root(), call.skips_nan()}));
  }
  if (is_saving && !call.wants("mean") && !call.wants("weights")) return gradients;

  if (!has_count) {
    count =
        has_both_weights(call) ? analytic_freedom(call, slices, 0) : slices.count(spread.options());
    if (spread_grad.defined()) freedom = freedom_of(call, slices, count);
  }
  const Coefficients coefficients(call, spread_grad, mean_grad, spread, count, freedom);
  const Tensor &unit = coefficients.unit, &slope = coefficients.slope,
               &offset = coefficients.offset;
  const auto off_centre = [&] { return wide(centre) - mean - residual; };
  if (call.wants("mean")) {
    const Tensor pull = times_or_zero(unit.defined() ? off_centre() / unit : off_centre(), slope);
    gradients.set("mean", times_or_zero(pull, count));
  }
  if (!is_saving && call.wants("self")) {
    gradients.set("self", affine(self_for_gradient(call), {centre, low, unit, slope, offset,
                                                           weights, call.skips_nan(), aweights}));
  }
  if (call.wants("weights") || call.wants("aweights")) {
    // A weight moves the variance by (|x - centre|^2 - variance) / freedom, and the mean towards x.
    const Tensor c2 = unit.defined() ? times_or_zero(unit, slope / 2) : slope / 2;
    Tensor c0 = -(unit.defined() ? c2 : times_or_zero(spread, c2)), by_weight;
    if (const Tensor grad = of(grads, VarianceCall::kFreedom); grad.defined())
      c0 = c0 + replaced(grad, freedom.eq(0), 0);
    // An aweight a adds 2 - (freedom + 2 correction a) / count to the freedom, and not 1.
    if (analytic_weights(call) && freedom.defined()) {
      by_weight = times_or_zero(c0, -2 * call.real("correction") / count);
      c0 = times_or_zero(c0, 2 - freedom / count);
    }
    c0 = plus(c0, of(grads, VarianceCall::kCount));
    if (is_centred && offset.defined()) c0 = c0 + times_or_zero(off_centre().conj(), offset);
    const auto set = [&](const char* name, const Tensor& by_own, const Tensor& factors,
                         const Tensor& by_factor) {
      if (!call.wants(name)) return;
      gradients.set(
          name, adjoint("_quadratic",
                        {call.self_for_kernels, weights_for_gradient(call, name), centre, low, unit,
                         c0, offset, c2, call.skips_nan(), by_own, factors, by_factor}));
    };
    if (has_both_weights(call)) {  // each is the other's factor, and a weight is not squared
      set("aweights", by_weight, weights, {});
      set("weights", {}, aweights, by_weight.defined() ? by_weight / 2 : by_weight);
    } else {
      set("weights", by_weight, {}, {});
    }
  }
  return gradients;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  save_to_differentiate(library, {"var", "std", "var_mean", "std_mean", "nanvar", "nanstd"},
                        as_moments);
  Formula formula{.backward = moments_backward,
                  .forward = forward_by_transposing<moments_backward>,
                  .saves = {{"self"}, {"weights"}, {"aweights"}, {"mean"}},
                  .saves_results = {0, 1, 2},
                  .constant_results = {2}};
  differentiate(library, {"_moments"}, formula);
  formula.saves_results = {0, 1, 2, VarianceCall::kCount, VarianceCall::kFreedom};
  formula.rounded_results = 2;
  differentiate(library, {"_saving_variance"}, formula);
}

}  // namespace dimwise
