// Derivatives of sums and means, and of running sums.
#include <ATen/ExpandUtils.h>

#include "glue/autograd/scans.h"

namespace dimwise {
namespace {

// A weight adds its element to a sum, and moves a mean towards it.
Tensor weights_gradient(const Record& call, const Slices& slices, const Tensor& count,
                        const Tensor& slope) {
  const Tensor x = self_for_gradient(call),
               weights = with_rank(call.tensor("weights"), call.rank());
  const OptionalDtype dtype = narrowing_dtype(call);
  const auto mean_from = [&](const Tensor& centre) {
    return adjoint("_distances", {x, centre, weights, slices.dims(), call.skips_nan(), dtype}) /
           count;
  };
  Tensor mean, residual;
  if (count.defined()) {
    const at::ScalarType widest = widest_dtype(x.scalar_type());
    const char* const sum = call.skips_nan() ? "nansum" : "sum";
    mean =
        dtype ? mean_from({}) : invoke(sum, {x, slices.dims(), true, widest, weights})[0] / count;
    if (x.scalar_type() == widest || is_integral(x.scalar_type()))
      residual = mean_from(mean);  // what its rounding lost
  }
  return adjoint("_quadratic", {x,
                                weights_for_gradient(call),
                                mean,
                                residual,
                                {},
                                {},
                                slope,
                                {},
                                call.skips_nan(),
                                {},
                                {},
                                {},
                                dtype});
}

template <bool Averages>
ByArgument sum_backward(const Record& call, const Results& grads) {
  const Slices slices(call);
  const Tensor& weights = call.tensor("weights");
  const at::ScalarType own = call.inputs[0].dtype;
  const bool is_plain = !call.input("weights") && !call.skips_nan();
  const bool has_count = Averages && !is_plain;  // so the op is _saving_mean
  const Tensor count = has_count ? slices.spread(call.results[1]) : Tensor();
  Tensor grad = slices.spread(grads[0]);
  if (Averages && grad.defined()) {
    grad = adjoint("_mean_adjoint", {grad, count, slice_length(call.sizes(), slices.dims()),
                                     is_plain ? own : widest_dtype(grad.scalar_type())});
  }

  ByArgument gradients;
  if (call.wants("weights")) {
    Tensor of_weights = grad.defined() ? weights_gradient(call, slices, count, grad) : Tensor();
    if (has_count && grads[1].defined()) {
      const Tensor terms =
          without_skipped(call, slices.spread(grads[1]).expand_symint(call.sizes()));
      of_weights = plus(of_weights, at::sum_to(terms, weights_for_gradient(call).sym_sizes()));
    }
    gradients.set("weights", of_weights);
  }
  if (!call.wants("self") || !grad.defined()) return gradients;
  if (call.skips_nan()) {
    gradients.set("self", adjoint("_nansum_adjoint", {self_for_gradient(call), grad, weights}));
  } else if (weights.defined()) {
    gradients.set("self", adjoint("_multiple", {weights.expand_symint(call.sizes()), grad,
                                                call.unrounded ? widest_dtype(own) : own}));
  } else {
    const Tensor rounded = (at::isComplexType(own) ? grad : real_part(grad)).to(own);
    gradients.set("self", rounded.expand_symint(call.sizes()));
  }
  return gradients;
}

bool needs_count(const Arguments& call) {
  return call.skips_nan() || call.tensor("weights").defined();
}

Results saving_mean(const Arguments& call) {
  return invoke("_saving_mean", {call["self"], call["dim"], call["keepdim"], call["dtype"],
                                 call["weights"], call.skips_nan()});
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
  if (call.skips_nan()) {
    return {{"self", adjoint("_nancumsum_adjoint", {call.self_for_kernels, grads[0], line.dim,
                                                    line.reverse, call["exclusive"]})}};
  }
  // The wider of the two dtypes, so that the gradient is not rounded to a narrow result's.
  const at::ScalarType dtype = at::promoteTypes(grads[0].scalar_type(), call.inputs[0].dtype);
  if (dtype != call.inputs[0].dtype && !grads[0].is_cpu()) {  // saves the launch of a cast
    const Tensor self = grads[0].new_empty({}, call.inputs[0].dtype).expand_symint(call.sizes());
    return {{"self", adjoint("_nancumsum_adjoint",
                             {self, grads[0], line.dim, line.reverse, call["exclusive"], false})}};
  }
  return {
      {"self", dimwise::cumsum(grads[0], line.dim, dtype, !line.reverse, call.flag("exclusive"))}};
}

Results cumsum_forward(const Record& call, const ByArgument& tangents) {
  const Line line(call, call.rank());
  const Tensor tangent = without_skipped(call, tangents["self"]);
  return {dimwise::cumsum(call.results[0].is_complex() ? tangent : real_part(tangent), line.dim,
                          call.results[0].scalar_type(), line.reverse, call.flag("exclusive"))};
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  const std::vector<Formula::Saved> weighted{{"self", "weights"}, {"weights"}}, self{{"self"}},
      both{{"self"}, {"weights"}};
  differentiate(library, {"sum"}, {sum_backward<false>, sum_forward<false>, weighted});
  differentiate(library, {"nansum"}, {sum_backward<false>, sum_forward<false>, both});
  save_to_differentiate(library, {"mean", "nanmean"}, saving_mean, needs_count,
                        {sum_backward<true>, sum_forward<true>});
  differentiate(
      library, {"_saving_mean"},
      {sum_backward<true>, sum_forward<true>, {{"self", "weights", true}, {"weights"}}, {1}});
  differentiate(library, {"cumsum"}, {cumsum_backward, cumsum_forward});
  differentiate(library, {"nancumsum"}, {cumsum_backward, cumsum_forward, self});
}

}  // namespace dimwise
