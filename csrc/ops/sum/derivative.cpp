// The derivative formulas of sums, means and running sums, with respect to the elements and the
// weights.
#include "glue/autograd/scans.h"

namespace dimwise {
namespace {

// Gives the gradients of a mean that has weights or skips NaN, from the results of either saving
// op. Both have the count as their second result. variance/adjoint.cpp has the adjoint ops.
class CountedMean {
 public:
  CountedMean(const Record& call, const Slices& slices, const Results& grads)
      : call_(call),
        slices_(slices),
        grad_(slices.spread(grads[0])),
        count_grad_(slices.spread(grads[1])),
        count_(slices.spread(call.results[1])) {
    if (saves_mean(call) && call.input("weights")->dtype == at::kDouble)
      scale_ = slices.spread(call.results[2]);
  }

  static bool saves_mean(const Record& call) { return call.results.size() > 2; }

  Tensor gradient_of_self() const {
    // Unless the input was saved, only its shape and dtype matter.
    const Tensor x =
        call_.self().defined() ? self_for_gradient(call_) : saved_or_shape(call_, "self", grad_);
    return adjoint_of(call_, "_variance_adjoint",
                      {{"self", x},
                       {"mean_grad", grad_},
                       {"count", count_},
                       {"scale", scale_},
                       {"correction", 0.0},
                       {"dim", slices_.dims()}});
  }

  // The derivative with respect to a weight is (x - mean) / count. The subtraction cancels, so the
  // mean needs more digits than the elements have. Where float64 is not enough for that, the mean's
  // rounding error is computed too.
  Tensor gradient_of_weights() const {
    const Tensor x = self_for_gradient(call_);
    const OptionalDtype dtype = narrowing_dtype(call_);
    const auto mean_from = [&](const Tensor& centre) {
      return adjoint("_distances", {x, centre, with_rank(call_.tensor("weights"), call_.rank()),
                                    slices_.dims(), call_.skips_nan(), dtype, count_, scale_});
    };
    const Tensor mean = saves_mean(call_) ? slices_.spread(call_.results[0]) : mean_from({});
    const bool is_wide =
        x.scalar_type() == widest_dtype(x.scalar_type()) || is_integral(x.scalar_type());
    const Tensor residual = grad_.defined() && (is_wide || dtype) ? mean_from(mean) : Tensor();
    const Stack arguments =
        call_.values_for("_weights_adjoint", {{"self", x},
                                              {"mean_grad", grad_},
                                              {"centre", mean},
                                              {"residual", residual},
                                              {"count", count_},
                                              {"weights", weights_for_gradient(call_)},
                                              {"scale", scale_},
                                              {"correction", 0.0},
                                              {"count_grad", count_grad_},
                                              {"dtype", dtype}});
    // The CPU has no kernel for a narrowing dtype. Its adjoint op would only copy the expansion's
    // result, so the expansion is called directly.
    return (dtype && x.is_cpu() ? expanded_adjoint : adjoint)("_weights_adjoint", arguments);
  }

 private:
  const Record& call_;
  const Slices& slices_;
  Tensor grad_, count_grad_, count_, scale_;
};

template <bool Averages>
ByArgument sum_backward(const Record& call, const Results& grads) {
  const Slices slices(call);
  const Tensor& weights = call.tensor("weights");
  const at::ScalarType own = call.inputs[0].dtype;
  const bool has_count = Averages && (call.input("weights") || call.skips_nan());
  Tensor grad = slices.spread(grads[0]);

  ByArgument gradients;
  if (call.wants("weights") && has_count) {
    gradients.set("weights", CountedMean(call, slices, grads).gradient_of_weights());
  } else if (call.wants("weights")) {
    // A sum's derivative with respect to a weight is that weight's element.
    gradients.set("weights", adjoint_of(call, "_quadratic",
                                        {{"self", self_for_gradient(call)},
                                         {"weights", weights_for_gradient(call)},
                                         {"c1", grad},
                                         {"dtype", narrowing_dtype(call)}}));
  }
  if (!call.wants("self") || !grad.defined()) return gradients;
  if (has_count && CountedMean::saves_mean(call)) {
    gradients.set("self", CountedMean(call, slices, grads).gradient_of_self());
    return gradients;
  }
  if (Averages) {
    grad = adjoint("_mean_adjoint", {grad, has_count ? slices.spread(call.results[1]) : Tensor(),
                                     slice_length(call.sizes(), slices.dims()),
                                     has_count ? widest_dtype(grad.scalar_type()) : own});
  }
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
  const Tensor& weights = call.tensor("weights");
  const bool saves_mean =
      weights.defined() && (has_derivative(weights) || weights.scalar_type() == at::kDouble);
  return call.pass_to(saves_mean ? "_saving_weighted_mean" : "_saving_mean");
}

Results sum_forward(const Record& call, const ByArgument& tangents) {
  if (call.skips_nan() || call.input("weights")) return forward_by_transposing(call, tangents);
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
  // The sum is taken in the wider of the two dtypes, so that the gradient is not rounded to a
  // narrow result's dtype.
  const at::ScalarType dtype = at::promoteTypes(grads[0].scalar_type(), call.inputs[0].dtype);
  // The adjoint op writes the input's dtype directly, which saves a GPU the launch of a cast.
  if (dtype != call.inputs[0].dtype && !grads[0].is_cpu()) {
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
  differentiate(library, {"sum"}, {sum_backward<false>, sum_forward, weighted});
  differentiate(library, {"nansum"}, {sum_backward<false>, sum_forward, both});
  save_to_differentiate(library, {"mean", "nanmean"}, saving_mean, needs_count,
                        {sum_backward<true>, sum_forward});
  Formula counted{sum_backward<true>, sum_forward, {{"self", "weights", true}, {"weights"}}, {1}};
  differentiate(library, {"_saving_mean"}, counted);
  counted.saves_results = {0, 1, 2}, counted.constant_results = {2}, counted.rounded_results = 1;
  differentiate(library, {"_saving_weighted_mean"}, counted);
  differentiate(library, {"cumsum"}, {cumsum_backward, cumsum_forward});
  differentiate(library, {"nancumsum"}, {cumsum_backward, cumsum_forward, self});
}

}  // namespace dimwise
