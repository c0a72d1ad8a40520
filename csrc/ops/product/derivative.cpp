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

Results saving_prod(const Arguments& call) {
  return invoke("_saving_prod",
                {call["self"], call["dim"], call["keepdim"], call["dtype"], call.skips_nan()});
}

ByArgument cumprod_backward(const Record& call, const Results& grads) {
  return scan_backward("_cumprod_adjoint", call, grads[0]);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  const std::vector<Formula::Saved> self{{"self"}};
  Formula formula{prod_backward, forward_by_transposing<prod_backward>, self};
  save_to_differentiate(library, {"prod", "nanprod"}, saving_prod, saves_factors, formula);
  formula.saves_results = formula.constant_results = {1, 2, 3, 4, 5};
  differentiate(library, {"_saving_prod"}, formula);
  differentiate_scans(library, {"cumprod", "nancumprod"},
                      {cumprod_backward, scan_forward<LinearisedCumprod::linearise>, self},
                      "_saving_cumprod", [](const Arguments& call) {
                        return with_checkpoints("_saving_cumprod", call, {call.skips_nan()});
                      });
}

}  // namespace dimwise
