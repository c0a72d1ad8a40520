// Defines the private ops that give the gradient of the z-scores of whole slices and of groups.
// ops/group/zscore.h has the formula.
#include "ops/group/adjoint.h"

#include "ops/zscore/call.h"
#include "ops/zscore/op.h"

namespace dimwise::zscore {
namespace {

StatisticSpec spec_of_gradient(const Arguments& call, const Tensor& result) {
  return {.statistic = Statistic::ZScore,
          .dtype = element_for({call.self(), call.tensor("grad"), result}),
          .skips_nan = call.flag("skipna"),
          .correction = call.real("correction"),
          .pass = Pass::Gradient,
          .eps = moving::checked_eps(call)};
}

class GradientOfSlices final : public InputAdjoint {
 public:
  explicit GradientOfSlices(const Arguments& arguments) : InputAdjoint(arguments) {
    TORCH_CHECK(self().is_floating_point() && !call.tensor("grad").is_complex(), meta.op,
                "(): takes real floats");
  }

  void run(at::TensorList results) const override {
    if (self().numel() == 0) return;
    const Tensor grad = call.tensor("grad").expand(self().sizes());
    const StatisticSpec spec = spec_of_gradient(call, results[0]);
    constexpr at::ScalarType kWide = at::kDouble;
    MapParameters parameters;
    for (const Tensor& each : reduce(self(), launching(ZScoreTotalsCall{spec}),
                                     {kWide, kWide, kWide, kWide, kWide}, grad, {1, 2, 3, 4}))
      parameters.emplace_back(each);
    MapPlan(self(), grad, parameters, results[0]).run<ZScoreGradientCall>();
  }
};

class GradientInGroups final : public group::GradientCall {
 public:
  explicit GradientInGroups(const Arguments& arguments) : GradientCall(arguments) {
    meta.add_broadcast_input("grad", grad, expanded.sym_sizes(), "input's shape");
  }

  void run(at::TensorList results) const override {
    run_in_groups(grouping, spec_of_gradient(call, results[0]), expanded, grad, {}, results[0]);
  }
};

Tensor expanded_gradient(const Arguments& adjoint) {
  return times_jacobian(adjoint, adjoint.tensor("grad"));
}

}  // namespace

Formula formula() {
  const auto backward = [](const Record& call, const Results& grads) -> ByArgument {
    NamedValues given{{"self", call.self_for_kernels}, {"grad", grads[0]}};
    if (call.traits().extent_kinds)
      return {{"self", adjoint_of(call, "_group_zscore_adjoint", given)}};
    given.push_back({"dim", at::IntArrayRef(dims_of(call)).vec()});
    return {{"self", adjoint_of(call, "_zscore_adjoint", given)}};
  };
  const auto forward = [](const Record& call, const ByArgument& tangents) -> Results {
    return {times_jacobian(call, tangents["self"])};
  };
  return {backward, forward, {{"self"}, {"labels"}, {"offsets"}, {"order"}}};
}

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  const std::string options = "Scalar? correction=None, float eps=0., bool skipna=True";
  define_adjoint<GradientOfSlices, expanded_gradient>(
      library, {.name = "_zscore_adjoint",
                .arguments = "Tensor self, Tensor grad, int[1] dim, " + options,
                .extent = Extent::Adjoint,
                .defaults = {{"correction", 1}}});
  define_adjoint<GradientInGroups, expanded_gradient>(
      library,
      extents::traits_of(kGroup, "_group_zscore_adjoint", "Tensor self, Tensor grad", options));
}

}  // namespace dimwise::zscore
