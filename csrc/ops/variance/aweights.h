// A variance with `aweights`, from ops that can be differentiated.
#pragma once

#include <ATen/TensorOperators.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/where.h>

#include "glue/autograd/stored.h"
#include "glue/autograd/tools.h"
#include "glue/call/weights.h"

namespace dimwise {

// With w = weights aweights and W = sum w, the divisor is W - correction sum(w aweights) / W. That
// is correction G - (correction - 1) W, where G is the mean by w of `W - aweights`.
struct AnalyticWeights {
  Tensor w, whole, freedom, has_none;  // all but the first have a value for each slice

  explicit AnalyticWeights(const Arguments& call) {
    const Tensor &self = call.self(), &given = call.tensor("weights");
    const auto total = [&](const Tensor& terms) {
      return dimwise::sum(terms, dims_of(call), true);
    };

    Tensor counts = given.defined() ? as_stored(given).to(at::kDouble)
                                    : at::ones({}, self.options().dtype(at::kDouble));
    if (call.skips_nan()) counts = at::where(self.isnan(), 0, counts);
    Tensor a = as_stored(call.tensor("aweights")).to(at::kDouble);
    a = at::where(counts.ne(0).logical_or(a.isfinite()), a, 0);
    w = filling_slices(counts * a, self.sym_sizes(), call.reduced_dims(self.dim()));

    const Tensor sum = total(w);
    whole = at::where(sum.eq(0), 1, sum);
    // For an element with most of the weight, W - a would cancel. The others are summed apart.
    const Tensor leads = a.gt(whole / 2);
    const Tensor others = at::where(
        leads, (total(at::where(leads, w, 0)) - a) + total(at::where(leads, 0, w)), whole - a);
    const Tensor mean_of_others = total(w / whole * others);

    const double correction = call.real("correction");
    const double rounding = given.defined() ? rounding_of_weights(given.scalar_type()) : 0;
    const Tensor spent = (correction - 1) * whole;
    freedom = correction * mean_of_others - spent;
    has_none = freedom.le(rounding_of_weights(at::kDouble) * spent +
                          rounding * correction * (whole - mean_of_others));
  }
};

// The results of `_moments`, for a call with both kinds of weights.
inline Results moments_with_both_weights(const Arguments& call) {
  check_aweights(call.name(), call.tensor("aweights"));
  auto [w, whole, freedom, has_none] = AnalyticWeights(call);
  Results moments = invoke("_moments", {call.self(), call["dim"], 0, call["keepdim"], w,
                                        call["mean"], call.takes_root()});
  Tensor factor = whole / at::where(has_none, 1, freedom);
  if (call.takes_root()) factor = factor.sqrt();
  factor = at::where(has_none, call.skips_nan() ? NAN : INFINITY, factor);
  if (!call.flag("keepdim"))
    factor = factor.squeeze(dims_of(call)), has_none = has_none.squeeze(dims_of(call));

  // Neither side passes on a derivative that the other would make NaN in a slice of no effect.
  Tensor& spread = moments[0];
  spread = at::where(has_none, spread.detach(), spread) *
           at::where(spread.isfinite(), factor, factor.detach());
  return moments;
}

}  // namespace dimwise
