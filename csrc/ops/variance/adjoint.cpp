// The gradient of a variance's input, and what its derivative with `aweights` needs of them.
#include "glue/autograd/adjoint.h"

#include <ATen/ops/scalar_tensor.h>

#include "ops/variance/aweights.h"
#include "ops/variance/coefficients.h"

namespace dimwise {
namespace {

// From the gradients of the spread and of the mean, and the statistics of _saving_variance.
// Without a count and a freedom, every element counts once.
class VarianceAdjoint final : public Adjoint {
 public:
  explicit VarianceAdjoint(const Arguments& arguments) : Adjoint(arguments) {
    TORCH_CHECK(call["count"].isNone() == call["freedom"].isNone(), meta.op,
                "(): count and freedom go together");
    add_gradient_of_self();
  }

  static Tensor expand(const Arguments& call) {
    Tensor count = call.tensor("count"), freedom = call.tensor("freedom");
    if (!count.defined()) {
      count = at::scalar_tensor(slice_length(call.self().sym_sizes(), dims_of(call)),
                                call.tensor("spread").options());
      freedom = (count - call.real("correction")).clamp_min(0);
    }
    const auto [unit, slope, offset] = Coefficients(
        call, call.tensor("grad"), call.tensor("mean_grad"), call.tensor("spread"), count, freedom);
    return affine(call.self(), {call.tensor("centre"), call.tensor("residual"), unit, slope, offset,
                                call.tensor("weights"), call.skips_nan()});
  }

  void run(at::TensorList results) const override {
    const Tensor &grad = call.tensor("grad"), &mean_grad = call.tensor("mean_grad");
    const double freedom = grad.defined() ? std::max(length() - call.real("correction"), 0.0) : 1;
    MapPlan(self(), call.tensor("weights"),
            {call.tensor("centre"),
             call.tensor("residual"),
             {call.takes_root() && grad.defined() ? call.tensor("spread") : Tensor(), 1},
             grad,
             mean_grad,
             {mean_grad.defined() ? call.tensor("count") : Tensor(), 1},
             call.tensor("freedom")},
            results[0])
        .run<MapCall>(call["count"].isNone() ? MapCall::Affine : MapCall::CountedAffine,
                      call.skips_nan(), false,
                      SpreadOptions{true, call.takes_root(), length(), freedom});
  }
};

// Each slice's divisor, or 0 if it has no freedom.
class Freedom final : public Adjoint {
 public:
  explicit Freedom(const Arguments& arguments) : Adjoint(arguments) {
    meta.resize_reduction(along, true, at::kDouble);
  }

  static Tensor expand(const Arguments& call) {
    return divisor(call, AnalyticWeights::at_once(call)).clone();
  }

  void run(at::TensorList results) const override {
    const Tensor &weights = call.tensor("weights"), &aweights = call.tensor("aweights");
    if (weights.defined()) {
      results[0].copy_(divisor(call, AnalyticWeights::in_pieces(call, weights, aweights)));
      return;
    }
    const VarianceCall freedom{.dtype = element_for({self(), aweights}),
                               .correction = call.real("correction"),
                               .skips_nan = call.skips_nan(),
                               .weighted = true,
                               .analytic = true,
                               .rounding = rounding_of_weights(at::kDouble)};
    results[0].copy_(reduce(self(), launching(freedom), {at::kDouble, at::kDouble}, aweights,
                            {VarianceCall::kFreedom})[1]
                         .nan_to_num_());
  }

 private:
  static Tensor divisor(const Arguments& call, const AnalyticWeights& weights) {
    return replaced(weights.freedom, weights.has_none, 0)
        .expand_symint(shape_from_dim_mask(call.self().sym_sizes(),
                                           call.reduced_dims(call.self().dim()), true));
  }
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  define_adjoint<VarianceAdjoint>(library, "_variance_adjoint",
                                  "Tensor self, Tensor? grad, Tensor? mean_grad, Tensor centre, "
                                  "Tensor? residual, Tensor spread, "
                                  "Tensor? count, Tensor? freedom, Tensor? weights, int[1] dim, "
                                  "float correction, bool root, bool skip_nan");
  define_adjoint<Freedom>(library, "_freedom",
                          "Tensor self, Tensor aweights, int[1] dim, float correction, bool "
                          "skip_nan, Tensor? weights=None");
}

}  // namespace dimwise
