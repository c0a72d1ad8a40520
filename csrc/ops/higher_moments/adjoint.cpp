// The gradient of a skewness or a kurtosis. See map.h.
#include "glue/autograd/adjoint.h"

#include "ops/higher_moments/decomposition.h"

namespace dimwise::higher_moments {
namespace {

class CubicAdjoint final : public Adjoint {
 public:
  explicit CubicAdjoint(const Arguments& arguments) : Adjoint(arguments) {
    check_real(meta);
    add_gradient_of_self();
  }

  static Tensor expand(const Arguments& call) {
    const Tensor distance =
        finite_or_zero(wide(call.self()) - call.tensor("centre") - call.tensor("residual"));
    const Tensor z = finite_or_zero(distance * call.tensor("scale"));
    return without_skipped(
        call, ((call.tensor("c3") * z + call.tensor("c2")) * z + call.tensor("c1")) * z +
                  call.tensor("c0"));
  }

  void run(at::TensorList results) const override {
    c10::SmallVector<MapParameter, kMostParameters> parameters;
    for (const Tensor* given : c10::ArrayRef<const Tensor*>(meta.inputs).slice(1))
      parameters.emplace_back(*given);
    MapPlan(self(), {}, parameters, results[0]).run<CubicCall>(call.skips_nan());
  }
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  define_adjoint<CubicAdjoint>(library, "_cubic",
                               "Tensor self, Tensor centre, Tensor residual, Tensor scale, Tensor "
                               "c0, Tensor c1, Tensor c2, Tensor c3, bool skip_nan=False");
}

}  // namespace dimwise::higher_moments
