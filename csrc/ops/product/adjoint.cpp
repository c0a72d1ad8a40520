// The adjoint op of prod. It takes the input and the gradient of the result, and gives the gradient
// of the input. others.h has its kernels.
#include <ATen/ops/where.h>

#include "ops/product/linearised.h"

namespace dimwise {
namespace {

// Returns grad times the product of the other elements of each slice, without dividing. A product
// is the last result of a cumprod, so this applies the adjoint of cumprod, one dim at a time.
Tensor times_others(const Tensor& x, at::IntArrayRef dims, const Tensor& grad) {
  if (dims.empty()) return grad;
  const int64_t dim = dims[0];
  const at::ScalarType dtype = widest_dtype(x.scalar_type());
  const Tensor of_line =
      dims.size() == 1 ? grad
                       : times_others(dimwise::prod(x, dim, true, dtype), dims.slice(1), grad);
  const Line line(dim, false);
  const Tensor of_steps = at::where(line.opposite().is_first(x), of_line, 0);
  return line.adjoint(x, of_steps, dimwise::cumprod(x, dim, dtype, false, true));
}

class ProductAdjoint final : public InputAdjoint {
 public:
  using InputAdjoint::InputAdjoint;

  static Tensor expand(const Arguments& call) {
    const Tensor x = elements_of(call, 1), grad = wide(call.tensor("grad"));
    const at::DimVector dims = dims_of(call);
    // Partial products can leave even float64's range. So where the whole product is within that
    // range, this divides it by each element, and only elsewhere does it scan.
    const Tensor whole = dimwise::prod(x, dims, true, widest_dtype(x.scalar_type())),
                 size = whole.abs();
    const Tensor is_extreme = size.ge(0x1p-1022).logical_and(size.le(0x1p1023)).logical_not();
    const Tensor divided =
        (replaced(whole, is_extreme, 0) / replaced(wide(x), is_extreme, 1)).conj();
    Tensor scanned = times_others(replaced(x, is_extreme.logical_not(), 1), dims, grad);
    // As in the kernel, a zero among the other factors wins over an infinity or a NaN.
    const Tensor is_zero = x.eq(0).to(at::kLong);
    const Tensor has_other_zero = dimwise::sum(is_zero, dims, true).gt(is_zero);
    scanned = replaced(scanned, has_other_zero.logical_and(is_not_finite(scanned)), 0);
    return without_skipped(call, at::where(is_extreme, scanned, times_or_zero(divided, grad)));
  }

  void run(at::TensorList results) const override {
    const bool narrows = narrowing_dtype(call).has_value();
    // The narrowed factors are stored in the gradient's memory. A GPU's map can then overwrite them
    // in place, while the CPU narrows each piece again.
    const bool is_in_place = narrows && !self().is_cpu();
    const Tensor factors =
        narrows ? results[0].view(narrowed_storage(call, results[0].scalar_type())) : self();
    if (is_in_place) {
      MapPlan(self(), {}, {Tensor()}, factors)
          .run<MapCall>(MapCall::Narrowed, false, false, SpreadOptions{}, narrowing());
    } else if (narrows) {
      sum_in_pieces(self(), self().numel(), factors,
                    [&](PartOf part_of) { return as_narrowed(call, part_of(self())); });
    }
    Results found{call.tensor("mantissa"), call.tensor("exponent"), call.tensor("zeros"),
                  call.tensor("infinities"), call.tensor("nans")};
    if (!found[0].defined()) {
      const at::ScalarType widest = widest_dtype(self().scalar_type());
      found =
          reduce(factors, launching(FactorsCall{element_for({self()}), call.skips_nan()}),
                 {widest, at::kDouble, at::kDouble, at::kDouble, at::kDouble}, {}, {2, 3, 4, 5});
    }
    for_pieces(self(), narrows && !is_in_place ? self().numel() : 0, [&](PartOf part_of) {
      MapPlan((is_in_place ? factors : as_narrowed(call, part_of(self()))).conj(), {},
              {part_of(found[0]).conj(), part_of(found[1]), part_of(found[2]), part_of(found[3]),
               part_of(found[4]), part_of(call.tensor("grad"))},
              part_of(results[0]))
          .run<TimesOthersCall>(call.skips_nan());
    });
  }
};

// Gives the gradient in a backward pass that builds a graph. The expansion's running products can
// leave the range where the kernel's do not. So the values come from the kernel, and only their
// derivatives from the expansion.
Results differentiable_product_adjoint(const Arguments& call) {
  Stack constants = call.values().vec();
  replace_tensors(constants, std::mem_fn(&Tensor::detach));
  const Tensor values = call_op(call.op(), std::move(constants))[0];
  const Tensor expanded = call.traits().decomposition(call)[0];
  const Tensor finite = replaced(expanded, is_not_finite(expanded), 0);
  return {at::where(expanded.eq(values), expanded, values + (finite - finite.detach()))};
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  define_adjoint<ProductAdjoint>(
      library, "_prod_adjoint",
      "Tensor self, Tensor grad, int[1] dim, bool skip_nan, ScalarType? dtype=None, "
      "Tensor? mantissa=None, Tensor? exponent=None, Tensor? zeros=None, Tensor? infinities=None, "
      "Tensor? nans=None",
      differentiable_product_adjoint);
}

}  // namespace dimwise
