// The derivative formulas of the variance family, with respect to the elements, the weights and a
// given mean.
//
// Under autograd each op is replaced by _saving_variance. That saves float64 statistics, from which
// each gradient is one map. With `freedom` for the variance's divisor, an element's derivative is
//
//   2 (x - mean) / freedom              for a variance
//   (x - mean) / (freedom deviation)    for a standard deviation
//
// times the element's weight. There are two kinds of weights: `weights` say how often elements
// occur, and `aweights`, or analytic weights, say how reliable they are. The CPU has no kernel for
// both kinds at once, so there such a call is replaced by _moments. That op gives float64 results,
// which are then rounded to the public op's dtype.
//
// The noun "spread" means the variance or its root. Slices::spread() is unrelated: it restores the
// reduced dims.
#include "ops/variance/aweights.h"

namespace dimwise {
namespace {

// Calls the private op that takes a public op's place. That op takes a single kind of weights in
// its argument `weights`, with the flag `analytic` set if they are aweights. Its argument
// `aweights` is only for a call with both kinds.
Results as_moments(const Arguments& call) {
  const Tensor &weights = call.tensor("weights"), &aweights = call.tensor("aweights");
  if (aweights.defined() && !weights.defined()) {
    return call.pass_to("_saving_variance",
                        {{"weights", aweights}, {"analytic", true}, {"aweights", Tensor()}});
  }
  if (!aweights.defined() || !call.self().is_cpu()) return call.pass_to("_saving_variance");

  // Scaling the aweights changes no variance, and keeps the derivative's formulas in range.
  const Tensor scale = scale_of_aweights(call, aweights, weights);
  const Results saved =
      call.pass_to("_moments", {{"aweights", scale.defined() ? aweights * scale : aweights}});
  return {saved[0].clone(), saved[1].clone()};  // The user may change these in place.
}

bool has_both_weights(const Record& call) {
  return call.input("weights") && call.input("aweights");
}

// Returns the name of the argument that holds aweights, or null if none does.
const char* analytic_weights(const Record& call) {
  if (call.input("aweights")) return "aweights";
  return call.flag("analytic") && call.input("weights") ? "weights" : nullptr;
}

// Returns each slice's divisor for aweights. With a correction of 0, that is the sum of its
// weights.
Tensor analytic_freedom(const Record& call, const Slices& slices, double correction) {
  return adjoint("_freedom",
                 {call.self_for_kernels, call[analytic_weights(call)], slices.dims(), correction,
                  call.skips_nan(), has_both_weights(call) ? call["weights"] : c10::IValue()});
}

// Returns each slice's divisor, or 0 if it has no degrees of freedom. As in the kernel, weights
// whose sum exceeds the correction by no more than their own rounding leave none.
Tensor freedom_of(const Record& call, const Slices& slices, const Tensor& count) {
  const double correction = call.real("correction");
  if (analytic_weights(call)) return analytic_freedom(call, slices, correction);
  const Input* const weights = call.input("weights");
  const double least = correction * (1 + (weights ? rounding_of_weights(weights->dtype) : 0));
  return weights ? replaced(count - correction, count.le(least), 0)
                 : (count - correction).clamp_min(0);
}

// Each slice's statistics, as views that broadcast to the input. `residual` is what the rounding of
// the mean lost. `count` and `freedom` are undefined if the call has no weights, skips no NaN and
// is given no mean, since the adjoint op then finds them from the slice's length. `scale` is the
// power of two by which the kernel multiplied those two, and is defined only for float64 weights.
struct SavedMoments {
  Tensor spread, mean, residual, count, freedom, scale;

  SavedMoments(const Record& call, const Slices& slices)
      : spread(slices.spread(call.results[0])),
        mean(slices.spread(call.results[1])),
        residual(slices.spread(call.results[2])) {
    if (!call.input("weights") && !call.skips_nan() && !call.input("mean")) return;
    if (call.results.size() <= VarianceCall::kCount) {  // _moments saves no count or freedom.
      count = has_both_weights(call) ? analytic_freedom(call, slices, 0)
                                     : slices.count(spread.options());
      freedom = freedom_of(call, slices, count);
      return;
    }
    count = slices.spread(call.results[VarianceCall::kCount]);
    freedom = slices.spread(call.results[VarianceCall::kFreedom]);
    for (const char* name : {"weights", "aweights"}) {
      if (call.input(name) && call.input(name)->dtype == at::kDouble)
        scale = slices.spread(call.results[VarianceCall::kScale]);
    }
  }
};

// The backward formula of both private ops. `grads` follows their unrounded results: the spread,
// the mean, the residual, and for _saving_variance the count, the freedom and the scale.
ByArgument moments_backward(const Record& call, const Results& grads) {
  const Slices slices(call);
  const auto grad_of = [&](size_t k) {
    return k < grads.size() ? slices.spread(grads[k]) : Tensor();
  };
  const Tensor spread_grad = grad_of(0), mean_grad = grad_of(1);
  // The count and the freedom do not depend on the elements, so their gradients reach only weights.
  const bool reaches_elements = spread_grad.defined() || mean_grad.defined();
  if (!reaches_elements && !call.wants("weights") && !call.wants("aweights")) return {};

  const SavedMoments saved(call, slices);
  // Distances are measured from the centre: the argument `mean` if it is given, or the slice's
  // mean.
  const bool has_given_mean = call.input("mean"), has_both = has_both_weights(call);
  const Tensor centre = has_given_mean ? call.tensor("mean") : saved.mean,
               residual = has_given_mean ? Tensor() : saved.residual;
  // With both kinds, the adjoint ops take the aweights as `weights`, and the others as `counts`.
  const char* const main_weights = has_both ? "aweights" : "weights";
  // The CPU has no kernel for both kinds of weights. Its adjoint ops would only copy the results of
  // their expansions, so the expansions are called directly.
  const auto call_adjoint = has_both && saved.spread.is_cpu() ? expanded_adjoint : adjoint;
  const double correction = call.real("correction");

  ByArgument gradients;
  if (reaches_elements && call.wants("self")) {
    gradients.set("self",
                  call_adjoint("_variance_adjoint",
                               {self_for_gradient(call), spread_grad, mean_grad, centre, residual,
                                saved.spread, saved.count, saved.freedom, call[main_weights],
                                saved.scale, has_both ? call["weights"] : c10::IValue(), correction,
                                call.takes_root(), call.skips_nan(), slices.dims()}));
  }
  if (spread_grad.defined() && call.wants("mean")) {
    // The derivative of sum w (x - centre)^2 by the centre is 2 count (centre - mean). So the
    // centre gets the gradient of one element that lies there and has the slice's whole weight:
    // below, the centre is passed as the elements and the count as their weights.
    //
    // That gradient has the dtype of `each`. If several slices share a centre, their gradients are
    // summed afterwards, so they are kept in float64 until then.
    const bool stays_narrow =
        !call.unrounded &&
        TORCH_STATICALLY_KNOWN_TRUE(centre.sym_numel().sym_eq(saved.spread.sym_numel()));
    const Tensor each =
        (stays_narrow ? centre : wide(centre)).expand_symint(saved.spread.sym_sizes());
    gradients.set("mean", adjoint_of(call, "_variance_adjoint",
                                     {{"self", each},
                                      {"grad", spread_grad},
                                      {"centre", saved.mean},
                                      {"residual", saved.residual},
                                      {"spread", saved.spread},
                                      {"count", saved.count},
                                      {"freedom", saved.freedom},
                                      {"weights", saved.count},
                                      {"correction", correction},
                                      {"skip_nan", false},
                                      {"dim", slices.dims()}}));
  }
  for (const std::string_view name : {"weights", "aweights"}) {
    if (!call.wants(name)) continue;
    // _weights_adjoint gives its result the shape and dtype of the weights that it differentiates
    // by, so only those are converted to what the gradient should be.
    const auto as_wanted = [&](const char* argument) {
      return argument == name ? weights_for_gradient(call, argument) : call.tensor(argument);
    };
    // Each `of_` argument is the incoming gradient of that statistic. Distances are measured from
    // `about` plus its residual, `low`.
    const auto gradient = [&](const Tensor& of_spread, const Tensor& of_mean, const Tensor& about,
                              const Tensor& low, const Tensor& of_count, const Tensor& of_freedom) {
      return call_adjoint("_weights_adjoint",
                          {call.self_for_kernels, of_spread, of_mean, about, low, saved.spread,
                           saved.count, saved.freedom, as_wanted(main_weights), saved.scale,
                           has_both ? as_wanted("weights") : Tensor(), correction,
                           call.takes_root(), call.skips_nan(), analytic_weights(call) != nullptr,
                           name != main_weights, of_count, of_freedom});
    };
    // The spread is measured from a given mean, but the mean that the op returns is still the
    // slice's own. The two then need different centres, and so a call each.
    Tensor found = gradient(spread_grad, has_given_mean ? Tensor() : mean_grad, centre, residual,
                            grad_of(VarianceCall::kCount), grad_of(VarianceCall::kFreedom));
    if (has_given_mean && mean_grad.defined())
      found = found + gradient({}, mean_grad, saved.mean, saved.residual, {}, {});
    gradients.set(name, found);
  }
  return gradients;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  save_to_differentiate(library, {"var", "std", "var_mean", "std_mean", "nanvar", "nanstd"},
                        as_moments);
  // Results 0, 1 and 2 are the spread, the mean and its residual. In _saving_variance these indices
  // skip the two rounded results that come first.
  Formula formula{.backward = moments_backward,
                  .forward = forward_by_transposing,
                  .saves = {{"self"}, {"weights"}, {"aweights"}, {"mean"}},
                  .saves_results = {0, 1, 2},
                  .constant_results = {2}};
  differentiate(library, {"_moments"}, formula);
  formula.saves_results = {
      0, 1, 2, VarianceCall::kCount, VarianceCall::kFreedom, VarianceCall::kScale};
  formula.constant_results = {2, VarianceCall::kScale};
  formula.rounded_results = 2;
  differentiate(library, {"_saving_variance"}, formula);
}

}  // namespace dimwise
