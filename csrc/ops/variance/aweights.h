// Computes the divisor of a variance with `aweights` for each slice, using ops that can be
// differentiated.
#pragma once

#include <ATen/ExpandUtils.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/where.h>

#include "glue/autograd/pieces.h"
#include "glue/autograd/tools.h"
#include "glue/call/weights.h"

namespace dimwise {

// Returns powers of two that bring each slice's total weight within a factor of 2^64 of 1, in a
// shape that broadcasts to that of the aweights. Scaling the aweights changes no variance, but
// keeps formulas in range that square the weights or divide by their total. Only float64 aweights
// need this, so for other dtypes the result is undefined.
inline Tensor scale_of_aweights(const Arguments& call, const Tensor& aweights,
                                const Tensor& counts) {
  if (aweights.scalar_type() != at::kDouble) return {};
  const Tensor x = call.self().detach(), a = with_rank(aweights.detach(), x.dim());
  const DimMask along = call.reduced_dims(x.dim());
  const at::DimVector reduced = dims_in(along, x.dim());
  const at::IntArrayRef dims = reduced;
  // Elements that do not count must not set the scale: their weights may be anything.
  const Tensor totals = adjoint("_freedom", {x, a, dims, 0.0, call.skips_nan(), counts.detach()});
  const Tensor shared =
      at::sum_to(totals.nan_to_num(), shape_from_dim_mask(a.sym_sizes(), along, true));
  const Tensor exponent = shared.log2().nan_to_num(0, 1023, 0).clamp(-1023, 1023);
  return (exponent.div(64, "trunc") * -64).exp2();
}

// With w = weights * aweights and W = sum w, the divisor is W - correction sum(w aweights) / W.
// That cancels if one element has nearly all the weight. So it is computed as
// correction G - (correction - 1) W, where G = sum(w (W - aweights)) / W is `mean_of_others` below.
struct AnalyticWeights {
  // For each slice, these are W, the divisor, and whether the divisor is 0 or less up to rounding.
  Tensor whole, freedom, has_none;

  static AnalyticWeights at_once(const Arguments& call) {
    return {call, call.tensor("weights"), call.tensor("aweights"), Tensor(),
            [&](TermsOfPiece terms) { return dimwise::sum(terms(all_of), dims_of(call), true); }};
  }

  // Like at_once(), but a piece at a time. The aweights are multiplied by `scale`, if that is
  // defined.
  static AnalyticWeights in_pieces(const Arguments& call, const Tensor& weights,
                                   const Tensor& aweights, const Tensor& scale = {}) {
    Tensor varying = call.self();
    const DimMask along = call.reduced_dims(varying.dim());
    if (!call.skips_nan()) {
      const auto both = at::infer_size_dimvector(weights.sizes(), aweights.sizes());
      varying = filling_slices(aweights.expand(both), varying.sym_sizes(), along);
    }
    return {call, weights, aweights, scale, [&](TermsOfPiece terms) {
              Tensor sums = varying.new_empty_symint(
                  shape_from_dim_mask(varying.sym_sizes(), along, true), at::kDouble);
              sum_in_pieces(varying, varying.numel(), sums, terms);
              return sums;
            }};
  }

 private:
  AnalyticWeights(const Arguments& call, const Tensor& given, const Tensor& aweights,
                  const Tensor& scale, c10::function_ref<Tensor(TermsOfPiece)> sum_of) {
    // Sums term(w, a, part_of) over each slice, where a is the scaled aweight.
    const auto total = [&](const auto& term) {
      return sum_of([&](PartOf part_of) {
        const Tensor x = part_of(call.self());
        Tensor counts =
            given.defined() ? wide(part_of(given)) : at::ones({}, x.options().dtype(at::kDouble));
        if (call.skips_nan()) counts = at::where(x.isnan(), 0, counts);
        const Tensor a = wide(joint_weights(part_of(aweights), part_of(scale)));
        return term(
            filling_slices(joint_weights(a, counts), x.sym_sizes(), call.reduced_dims(x.dim())), a,
            part_of);
      });
    };

    const Tensor sum =
        total([](const Tensor& w, const Tensor& /*a*/, PartOf /*part_of*/) { return w; });
    whole = at::where(sum.eq(0), 1, sum);
    const double correction = call.real("correction");
    if (correction == 0) {
      freedom = sum, has_none = sum.le(0);
      return;
    }

    // For an element with more than half the weight, W - a would cancel. So such elements are
    // summed separately from the rest, and W - a is (leading - a) + rest.
    const auto total_weight = [&](bool lead) {
      return total([&](const Tensor& w, const Tensor& a, PartOf part_of) {
        return joint_weights(a.gt(part_of(whole) / 2).eq(lead), w);
      });
    };
    const Tensor leading = total_weight(true), rest = total_weight(false);
    const Tensor mean_of_others = total([&](const Tensor& w, const Tensor& a, PartOf part_of) {
      const Tensor all = part_of(whole);
      return joint_weights(
          w / all, at::where(a.gt(all / 2), (part_of(leading) - a) + part_of(rest), all - a));
    });

    const double rounding = given.defined() ? rounding_of_weights(given.scalar_type()) : 0;
    const Tensor spent = (correction - 1) * whole;
    freedom = correction * mean_of_others - spent;
    has_none = freedom.le(rounding_of_weights(at::kDouble) * spent +
                          rounding * correction * (whole - mean_of_others));
  }
};

}  // namespace dimwise
