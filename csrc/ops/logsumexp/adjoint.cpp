// The adjoint ops of logsumexp and logcumsumexp, which take the input and a result's gradient, and
// give the input's gradient. map.h and linearised.h have the formulas.
#include "ops/logsumexp/linearised.h"

namespace dimwise {
namespace {

class SoftmaxAdjoint final : public Adjoint {
 public:
  explicit SoftmaxAdjoint(const Arguments& arguments) : Adjoint(arguments) {
    add_gradient_of_self();
  }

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
    MapPlan(self(), call.tensor("weights"),
            {call.tensor("lead"), call.tensor("excess"), call.tensor("slope")}, results[0])
        .run<SoftmaxCall>();
  }
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  define_adjoint<SoftmaxAdjoint>(
      library, "_softmax",
      "Tensor self, Tensor lead, Tensor excess, Tensor slope, Tensor? weights=None");
  define_adjoint<ScanAdjoint<LinearisedLogcumsumexp>>(library, "_logcumsumexp_adjoint",
                                                      kScanAdjointArguments);
}

}  // namespace dimwise
