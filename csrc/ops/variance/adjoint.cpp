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
                               .rounding = rounding_of_weights(at::kDouble),
                               .gives_divisor = true};
    results[0].copy_(reduce(self(), launching(freedom), {at::kDouble}, aweights)[0].nan_to_num_());
  }

 private:
  static Tensor divisor(const Arguments& call, const AnalyticWeights& weights) {
    return replaced(weights.freedom, weights.has_none, 0)
        .expand_symint(
            reduced_sizes(call.self().sym_sizes(), call.reduced_dims(call.self().dim()), true));
  }
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  define_adjoint<Freedom>(library, "_freedom",
                          "Tensor self, Tensor aweights, int[1] dim, float correction, bool "
                          "skip_nan, Tensor? weights=None");
}

}  // namespace dimwise
