// Derivatives of products and running products.
#include "ops/product/linearised.h"

namespace dimwise {
namespace {

ByArgument prod_backward(const Record& call, const Results& grads) {
  const Slices slices(call);
  return {
      {"self", adjoint("_prod_adjoint", {self_for_gradient(call), slices.spread(grads[0]),
                                         slices.dims(), call.skips_nan(), narrowing_dtype(call)})}};
}

ByArgument cumprod_backward(const Record& call, const Results& grads) {
  return scan_backward("_cumprod_adjoint", call, grads[0]);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  const std::vector<Formula::Saved> self{{"self"}};
  differentiate(library, {"prod", "nanprod"},
                {prod_backward, forward_by_transposing<prod_backward>, self});
  differentiate(library, {"cumprod", "nancumprod"},
                {cumprod_backward, scan_forward<LinearisedCumprod::linearise>, self});
}

}  // namespace dimwise
