// Derivatives of sums, means and products.
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/where.h>

#include "glue/autograd/tools.h"

namespace dimwise {
namespace {

template <bool Averages>
ByArgument sum_backward(const Record& call, const Results& grads) {
  const Slices slices(call);
  Tensor grad = slices.spread(grads[0]), count;
  if (Averages) count = slices.count(grad.options());
  if (!call.input("weights")) {
    grad = rounded(call, Averages ? wide(grad) / count : grad);
    return {{"self", without_skipped(call, grad.expand_symint(call.sizes()))}};
  }

  const Tensor weights = weights_of(call);
  grad = Averages ? times_or_zero(wide(grad), count.reciprocal()) : wide(grad);
  ByArgument gradients;
  if (call.wants("self"))
    gradients.set("self", times_or_zero(grad, wide(weights)).expand_symint(call.sizes()));
  if (call.wants("weights")) {
    const Tensor given = wide(elements_of(call, 0));
    const Tensor is_ignored = weights.eq(0).logical_and(given.isfinite().logical_not());
    Tensor x = replaced(given, is_ignored, 0);
    if (Averages) {  // the mean, and then what its rounding lost
      for (int pass = 0; pass < 2; ++pass)
        x = x - dimwise::sum(x, slices.dims(), true, {}, weights) / count;
    }
    gradients.set("weights",
                  without_skipped(call, replaced(times_or_zero(x.conj(), grad), is_ignored, 0)));
  }
  return gradients;
}

template <bool Averages>
Results sum_forward(const Record& call, const ByArgument& tangents) {
  if (call.skips_nan() || call.input("weights"))
    return transposed(sum_backward<Averages>, call, tangents);
  const Tensor tangent =
      call.results[0].is_complex() ? tangents["self"] : real_part(tangents["self"]);
  return invoke(call.name(), {tangent, call["dim"], call["keepdim"], call["dtype"]});
}

// grad times the product of the other elements, with no division: the last result of a cumprod.
Tensor times_others(const Tensor& x, at::IntArrayRef dims, const Tensor& grad) {
  if (dims.empty()) return grad;
  const int64_t dim = dims[0];
  const at::ScalarType dtype = widest_dtype(x.scalar_type());
  const Tensor of_line =
      dims.size() == 1 ? grad
                       : times_others(dimwise::prod(x, dim, true, dtype), dims.slice(1), grad);
  at::SymDimVector padding(2 * (x.dim() - dim), 0);
  padding[padding.size() - 2] = x.sym_size(dim) - 1;
  return recurrence_adjoint(x, at::constant_pad_nd_symint(of_line, padding), dim,
                            dimwise::cumprod(x, dim, dtype, false, true), false);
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

}  // namespace

TORCH_LIBRARY_IMPL(dimwise, Autograd, library) {
  differentiate(library, {"count_nonzero", "any", "all"}, {});

  const std::vector<Formula::Saved> weighted{{"self", "weights"}, {"weights"}}, self{{"self"}},
      both{{"self"}, {"weights"}};
  differentiate(library, {"sum"}, {sum_backward<false>, sum_forward<false>, weighted});
  differentiate(library, {"mean"}, {sum_backward<true>, sum_forward<true>, weighted});
  differentiate(library, {"nansum"}, {sum_backward<false>, sum_forward<false>, both});
  differentiate(library, {"nanmean"}, {sum_backward<true>, sum_forward<true>, both});
  differentiate(library, {"prod", "nanprod"},
                {prod_backward, forward_by_transposing<prod_backward>, self});
}

}  // namespace dimwise
