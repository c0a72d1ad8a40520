// The derivative formulas of prod, cumprod and their forms that skip NaN, and the choice of when
// forward saves statistics for them.
#include "ops/product/linearised.h"

namespace dimwise {
namespace {

ByArgument prod_backward(const Record& call, const Results& grads) {
  const Slices slices(call);
  Stack arguments{self_for_gradient(call), slices.spread(grads[0]), slices.dims(), call.skips_nan(),
                  narrowing_dtype(call)};
  for (size_t k = 1; k < call.results.size(); ++k)
    arguments.emplace_back(slices.spread(call.results[k]));
  return {{"self", adjoint("_prod_adjoint", std::move(arguments))}};
}

// Whether forward should count the zeros, infinities and NaN for backward. On the CPU that pass is
// slower than a plain product, so it is left to backward.
bool saves_factors(const Arguments& call) {
  const Tensor& x = call.self();
  return !x.is_cpu() && x.is_floating_point() && !narrowing_dtype(call) &&
         at::isFloatingType(call.dtype().value_or(at::kDouble));
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  Formula formula{prod_backward, forward_by_transposing, {{"self"}}};
  save_to_differentiate(library, {"prod", "nanprod"}, passing_to("_saving_prod"), saves_factors,
                        formula);
  formula.saves_results = formula.constant_results = {1, 2, 3, 4, 5};
  differentiate(library, {"_saving_prod"}, formula);
  differentiate_linearised<LinearisedCumprod>(library, {"cumprod", "nancumprod"});
}

}  // namespace dimwise
