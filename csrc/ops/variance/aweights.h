// The results of `_moments` for a call with `aweights`, from ops that can be differentiated.
#pragma once

#include <ATen/TensorOperators.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/where.h>

#include "glue/autograd/stored.h"
#include "glue/call/weights.h"
#include "ops/ops.h"

namespace dimwise {

// With w = weights aweights and W = sum w, the divisor is W - correction sum(w aweights) / W. That
// is correction G - (correction - 1) W, where G is the mean by w of `W - aweights`.
inline Results moments_with_aweights(const Arguments& call) {
  const Tensor &self = call.self(), &given = call.tensor("weights");
  check_aweights(call.name(), call.tensor("aweights"));
  const DimSet along = call.reduced_dims(self.dim());
  const at::DimVector dims = dims_in(along, self.dim());
  const auto total = [&](const Tensor& terms) { return dimwise::sum(terms, dims, true); };

  Tensor counts = given.defined() ? as_stored(given).to(at::kDouble)
                                  : at::ones({}, self.options().dtype(at::kDouble));
  if (call.skips_nan()) counts = at::where(self.isnan(), 0, counts);
  Tensor a = as_stored(call.tensor("aweights")).to(at::kDouble);
  a = at::where(counts.ne(0).logical_or(a.isfinite()), a, 0);
  const Tensor w = filling_slices(counts * a, self.sym_sizes(), along);
  Results moments = invoke(
      "_moments", {self, call["dim"], 0, call["keepdim"], w, call["mean"], call.takes_root()});

  const Tensor sum = total(w), whole = at::where(sum.eq(0), 1, sum);
  // For an element with most of the weight, W - a would cancel. The others are summed apart.
  const Tensor leads = a.gt(whole / 2);
  const Tensor others = at::where(
      leads, (total(at::where(leads, w, 0)) - a) + total(at::where(leads, 0, w)), whole - a);
  const Tensor mean_of_others = total(w / whole * others);

  const double correction = call.real("correction");
  const double rounding = given.defined() ? rounding_of_weights(given.scalar_type()) : 0;
  const Tensor spent = (correction - 1) * whole, freedom = correction * mean_of_others - spent;
  Tensor has_none = freedom.le(rounding_of_weights(at::kDouble) * spent +
                               rounding * correction * (whole - mean_of_others));
  Tensor factor = whole / at::where(has_none, 1, freedom);
  if (call.takes_root()) factor = factor.sqrt();
  factor = at::where(has_none, call.skips_nan() ? NAN : INFINITY, factor);
  if (!call.flag("keepdim")) factor = factor.squeeze(dims), has_none = has_none.squeeze(dims);

  // Neither side passes on a derivative that the other would make NaN in a slice of no effect.
  Tensor& spread = moments[0];
  spread = at::where(has_none, spread.detach(), spread) *
           at::where(spread.isfinite(), factor, factor.detach());
  return moments;
}

}  // namespace dimwise
