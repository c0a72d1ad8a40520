// The gradient of one of a covariance's two arguments, summed to its shape. See map.h.
#include "glue/autograd/adjoint.h"

#include <ATen/ExpandUtils.h>

namespace dimwise::covariance {
namespace {

// It is the gradient of `own`, and self is the other argument.
class TwoSlopesAdjoint final : public Adjoint {
 public:
  explicit TwoSlopesAdjoint(const Arguments& arguments) : Adjoint(arguments) {
    TORCH_CHECK(std::ranges::none_of(meta.inputs, &Tensor::is_complex), meta.op,
                "(): takes no complex tensor");
    add_gradient_of(arguments.tensor("own"));
  }

  static Tensor expand(const Arguments& call) {
    const auto term = [&](const Tensor& x, ArgumentName centre, ArgumentName unit,
                          ArgumentName slope) {
      return affine(
          wide(x).expand_symint(call.self().sym_sizes()),
          {.centre = call.tensor(centre), .unit = call.tensor(unit), .slope = call.tensor(slope)});
    };
    const Tensor own = with_rank(call.tensor("own"), call.self().dim());
    return at::sum_to(term(call.self(), "centre", "unit", "slope") +
                          term(own, "own_centre", "own_unit", "own_slope") + call.tensor("offset"),
                      own.sym_sizes());
  }

  void run(at::TensorList results) const override {
    map_and_sum(results[0], [&](PartOf part_of, const Tensor& to) {
      c10::SmallVector<MapParameter, kMostParameters> parameters;
      for (const Tensor* given : c10::ArrayRef<const Tensor*>(meta.inputs).slice(2))
        parameters.emplace_back(part_of(*given));
      MapPlan(part_of(self()), part_of(call.tensor("own")), parameters, to).run<TwoSlopesCall>();
    });
  }
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  define_adjoint<TwoSlopesAdjoint>(
      library, "_two_slopes",
      "Tensor self, Tensor own, Tensor centre, Tensor unit, Tensor slope, Tensor own_centre, "
      "Tensor own_unit, Tensor own_slope, Tensor offset");
}

}  // namespace dimwise::covariance
