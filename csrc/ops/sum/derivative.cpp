// Derivatives of sums and means, and of running sums.
#include "glue/autograd/scans.h"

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

ByArgument cumsum_backward(const Record& call, const Results& grads) {
  const Line line(call, call.rank());
  // The wider of the two dtypes, so that the gradient is not rounded to a narrow result's.
  const at::ScalarType dtype = at::promoteTypes(grads[0].scalar_type(), call.inputs[0].dtype);
  return {{"self", without_skipped(call, dimwise::cumsum(grads[0], line.dim, dtype, !line.reverse,
                                                         call.flag("exclusive")))}};
}

Results cumsum_forward(const Record& call, const ByArgument& tangents) {
  const Line line(call, call.rank());
  const Tensor tangent = without_skipped(call, tangents["self"]);
  return {dimwise::cumsum(call.results[0].is_complex() ? tangent : real_part(tangent), line.dim,
                          call.results[0].scalar_type(), line.reverse, call.flag("exclusive"))};
}

}  // namespace

TORCH_LIBRARY_IMPL(dimwise, Autograd, library) {
  const std::vector<Formula::Saved> weighted{{"self", "weights"}, {"weights"}}, self{{"self"}},
      both{{"self"}, {"weights"}};
  differentiate(library, {"sum"}, {sum_backward<false>, sum_forward<false>, weighted});
  differentiate(library, {"mean"}, {sum_backward<true>, sum_forward<true>, weighted});
  differentiate(library, {"nansum"}, {sum_backward<false>, sum_forward<false>, both});
  differentiate(library, {"nanmean"}, {sum_backward<true>, sum_forward<true>, both});
  differentiate(library, {"cumsum"}, {cumsum_backward, cumsum_forward});
  differentiate(library, {"nancumsum"}, {cumsum_backward, cumsum_forward, self});
}

}  // namespace dimwise
