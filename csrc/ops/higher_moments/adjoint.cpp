// The adjoint ops of skewness and kurtosis. Each takes the input and some values for each slice,
// and gives the input's gradient through the map in map.h.
#include "glue/autograd/adjoint.h"

#include "ops/higher_moments/decomposition.h"

namespace dimwise::higher_moments {
namespace {

// Evaluates a cubic in the standardised input, with coefficients that the caller gives.
class CubicAdjoint final : public InputAdjoint {
 public:
  explicit CubicAdjoint(const Arguments& arguments) : InputAdjoint(arguments) { check_real(meta); }

  static Tensor expand(const Arguments& call) {
    const Tensor distance =
        finite_or_zero(wide(call.self()) - call.tensor("centre") - call.tensor("residual"));
    const Tensor z = finite_or_zero(distance * call.tensor("scale"));
    return without_skipped(
        call, ((call.tensor("c3") * z + call.tensor("c2")) * z + call.tensor("c1")) * z +
                  call.tensor("c0"));
  }

  void run(at::TensorList results) const override {
    const MapParameters given = parameters({"centre", "residual", "scale", "c0", "c1", "c2", "c3"});
    MapPlan(self(), {}, given, results[0]).run<CubicCall>(call.skips_nan());
  }
};

// Takes the statistic's gradient and the results of _higher_moments, and leaves it to the kernel to
// compute the cubic's coefficients.
class StatisticAdjoint final : public InputAdjoint {
 public:
  explicit StatisticAdjoint(const Arguments& arguments)
      : InputAdjoint(arguments), order_(order_of(arguments)) {
    check_real(meta);
  }

  static Tensor expand(const Arguments& call) {
    Results saved, grads(kResults);
    for (const c10::IValue& each : call.values().slice(2, kResults))
      saved.push_back(each.toTensor());
    grads[kStatistic] = call.tensor("grad");
    return cubic_gradient(call, call.self(), saved, grads);
  }

  void run(at::TensorList results) const override {
    const Source skewness = order_ == 4 ? "skewness" : kZero;
    const MapParameters given =
        parameters({"mean", "residual", "deviation", "grad", "statistic", skewness, "count"});
    MapPlan(self(), {}, given, results[0])
        .run<CubicCall>(call.skips_nan(), order_, call.flag("bias"));
  }

 private:
  int order_;
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  define_adjoint<StatisticAdjoint>(
      library, "_higher_moments_adjoint",
      "Tensor self, Tensor grad, Tensor statistic, Tensor mean, Tensor residual, Tensor deviation, "
      "Tensor skewness, Tensor count, bool bias, int order, bool skip_nan");
  define_adjoint<CubicAdjoint>(library, "_cubic",
                               "Tensor self, Tensor centre, Tensor residual, Tensor scale, Tensor "
                               "c0, Tensor c1, Tensor c2, Tensor c3, bool skip_nan=False");
}

}  // namespace dimwise::higher_moments
