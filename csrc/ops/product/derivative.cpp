// Derivatives of products and running products.
#include <ATen/ops/where.h>

#include "glue/autograd/scans.h"

namespace dimwise {
namespace {

// grad times the product of the other elements, with no division: the last result of a cumprod.
Tensor times_others(const Tensor& x, at::IntArrayRef dims, const Tensor& grad) {
  if (dims.empty()) return grad;
  const int64_t dim = dims[0];
  const at::ScalarType dtype = widest_dtype(x.scalar_type());
  const Tensor of_line =
      dims.size() == 1 ? grad
                       : times_others(dimwise::prod(x, dim, true, dtype), dims.slice(1), grad);
  const Line line(dim, false);
  return line.adjoint(x, line.ending_in(of_line, x), dimwise::cumprod(x, dim, dtype, false, true));
}

ByArgument prod_backward(const Record& call, const Results& grads) {
  const Slices slices(call);
  const Tensor x = elements_of(call, 1), grad = wide(slices.spread(grads[0]));
  // Partial products can leave even float64's range. Where the whole is inside it, dividing is
  // safe.
  const Tensor whole = dimwise::prod(x, slices.dims(), true, widest_dtype(x.scalar_type())),
               size = whole.abs();
  const Tensor is_extreme = size.ge(0x1p-1022).logical_and(size.le(0x1p1023)).logical_not();
  const Tensor divided = (replaced(whole, is_extreme, 0) / replaced(wide(x), is_extreme, 1)).conj();
  const Tensor scanned =
      times_others(replaced(x, is_extreme.logical_not(), 1), slices.dims(), grad);
  return {{"self",
           without_skipped(call, at::where(is_extreme, scanned, times_or_zero(divided, grad)))}};
}

// A factor carries the earlier tangent on, and its own is scaled by the product before it.
Linearised of_cumprod(const Record& call, const Line& line) {
  const Tensor x = elements_of(call, 1);
  return {x, dimwise::cumprod(x, line.dim, widest_dtype(x.scalar_type()), line.reverse, true)};
}

}  // namespace

TORCH_LIBRARY_IMPL(dimwise, Autograd, library) {
  const std::vector<Formula::Saved> self{{"self"}};
  differentiate(library, {"prod", "nanprod"},
                {prod_backward, forward_by_transposing<prod_backward>, self});
  differentiate(library, {"cumprod", "nancumprod"},
                {scan_backward<of_cumprod>, scan_forward<of_cumprod>, self});
}

}  // namespace dimwise
