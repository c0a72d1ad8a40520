// What the derivative of a variance with `aweights` needs of them.
#include "glue/autograd/adjoint.h"

#include "ops/variance/aweights.h"

namespace dimwise {
namespace {

// Each slice's divisor, or 0 if it has no freedom.
class Freedom final : public Adjoint {
 public:
  explicit Freedom(const Arguments& arguments) : Adjoint(arguments) {
    meta.add_reduced_result(along, true, at::kDouble);
  }

  static Tensor expand(const Arguments& call) {
    const AnalyticWeights weights(call);
    at::SymDimVector sizes =
        reduced_sizes(call.self().sym_sizes(), call.reduced_dims(call.self().dim()), true);
    return replaced(weights.freedom, weights.has_none, 0).expand_symint(sizes).clone();
  }

  void run(at::TensorList results) const override {
    const Tensor& aweights = call.tensor("aweights");
    const VarianceCall divisor{.dtype = element_for({self(), aweights}),
                               .correction = call.real("correction"),
                               .skips_nan = call.skips_nan(),
                               .weighted = true,
                               .analytic = true,
                               .rounding = rounding_of_weights(at::kDouble),
                               .gives_divisor = true};
    results[0].copy_(reduce_self(divisor, {at::kDouble}, aweights)[0].nan_to_num_());
  }
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  define_adjoint<Freedom>(
      library, "_freedom",
      "Tensor self, Tensor aweights, int[1] dim, float correction, bool skip_nan");
}

}  // namespace dimwise
