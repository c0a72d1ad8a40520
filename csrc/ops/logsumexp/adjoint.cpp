// The adjoint op of logsumexp, which takes the input and the result's gradient, and gives the
// input's gradient. map.h has the formula.
#include "glue/autograd/adjoint.h"

namespace dimwise {
namespace {

class SoftmaxAdjoint final : public InputAdjoint {
 public:
  using InputAdjoint::InputAdjoint;

  static Tensor expand(const Arguments& call) {
    const Tensor &lead = call.tensor("lead"), &mask = call.tensor("weights");
    const Tensor x =
        mask.defined() ? replaced(wide(call.self()), mask.eq(0), -HUGE_VAL) : wide(call.self());
    const Tensor real = real_part(x), is_absent = real.eq(-INFINITY);
    const Tensor is_infinite = real.eq(lead).logical_and(lead.isinf());
    const Tensor gap = replaced(x - lead, is_infinite, 0) - call.tensor("excess");
    return times_or_zero(replaced(replaced(gap, is_absent, 0).exp(), is_absent, 0),
                         call.tensor("slope"));
  }

  void run(at::TensorList results) const override {
    MapPlan(self(), call.tensor("weights"), parameters({"lead", "excess", "slope"}), results[0])
        .run<SoftmaxCall>();
  }
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  define_adjoint<SoftmaxAdjoint>(
      library, "_softmax",
      "Tensor self, Tensor lead, Tensor excess, Tensor slope, Tensor? weights=None");
}

}  // namespace dimwise
