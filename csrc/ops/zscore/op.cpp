// Defines the z-scores. Those of whole dims and of groups find their statistics, and then map the
// elements by them. The moving ones run in the kernels of their extents.
#include "ops/zscore/op.h"

#include "glue/call/map.h"
#include "glue/call/reduction.h"
#include "glue/forms/library.h"
#include "glue/forms/variants.h"
#include "ops/zscore/call.h"

namespace dimwise::zscore {
namespace {

class OfSlices final : public Reduction {
 public:
  explicit OfSlices(const Arguments& arguments)
      : Reduction(arguments),
        eps_(moving::checked_eps(arguments)),
        filler_(group::filler_of(arguments, at::kDouble, {NAN, 0}).real) {
    TORCH_CHECK(!self().is_complex(), meta.op, "(): takes no complex tensor");
    const at::ScalarType dtype = floating_dtype(self().scalar_type());
    widen_for(self().scalar_type()), widen_for(dtype);
    skips_nan_ = arguments.flag("skipna") && self().is_floating_point();
    if (skips_nan_) statistics_.push_back(VarianceCall::kCount);
    meta.add_result_like_self(dtype);
  }

  void run(at::TensorList results) const override {
    standardise(results[0], [&](at::TensorList moments) { Reduction::run(moments); });
  }
  void finish(const Tensor& state, at::TensorList results) const override {
    standardise(results[0], [&](at::TensorList moments) { Reduction::finish(state, moments); });
  }

 private:
  void launch(Plan& plan, Device& device) const override {
    device.run(
        VarianceCall{
            .dtype = element(), .correction = 0, .takes_root = true, .skips_nan = skips_nan_},
        plan);
  }

  void standardise(const Tensor& result, c10::function_ref<void(at::TensorList)> find) const {
    const ResultSpec per_slice{shape_from_dim_mask(self().sym_sizes(), along, true), at::kDouble};
    Results moments;  // the deviation, the mean, its residual, and the count if that varies
    for (int k = 0; k < 3 + skips_nan_; ++k) moments.push_back(allocate(per_slice, self()));
    find(moments);
    const MapParameter count(skips_nan_ ? moments[3] : Tensor(), double(whole_length()));
    MapPlan plan(self(), {}, {moments[1], moments[2], moments[0], count}, result);
    plan.element = element();
    plan.run<ZScoreCall>(arguments_.real("correction"), eps_, filler_);
  }

  double eps_, filler_;
};

class InGroups final : public group::GroupedCall {
 public:
  explicit InGroups(const Arguments& arguments)
      : GroupedCall(arguments), spec_(group::settings_of(arguments)) {
    TORCH_CHECK(!expanded.is_complex(), meta.op, "(): takes no complex tensor");
    spec_.eps = moving::checked_eps(call);
    meta.can_overwrite_input = true;
    meta.add_result_like_self(moving::dtype_of_results(call, expanded.scalar_type()));
    filler_ = group::filler_of(call, meta.results[0].dtype, {NAN, 0});
  }

  void run(at::TensorList results) const override {
    StatisticSpec spec = spec_;
    spec.dtype = element_for({expanded, results[0]});
    run_in_groups(grouping, spec, expanded, {}, filler_, results[0]);
  }

 private:
  StatisticSpec spec_;
  Filler filler_;
};

}  // namespace

void run_in_groups(const group::Grouping& grouping, const StatisticSpec& spec, const Tensor& x,
                   const Tensor& grad, const Filler& filler, const Tensor& result) {
  const int count = grad.defined() ? kZScoreGradientParameters : z_score_parameters(spec.dtype);
  const Tensor parameters = group::allocate_parameters(grouping, x, count, at::kDouble);
  if (parameters.numel() > 0)
    group::GroupPlan(grouping, x, {x, grad}).reduce({{}, spec, {}}, parameters);
  group::GroupPlan plan(grouping, x, {x, grad});
  plan.per_group(Groups::kPerGroup, parameters);
  plan.per_step(kResult, result);
  plan.map({{}, spec.statistic, spec.dtype, spec.pass, filler});
}

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  define_op<OfSlices>(
      library, {.name = "zscore",
                .arguments = c10::str("Tensor self, int[1]? dim, *", extents::kZScoreKeywords,
                                      ", bool skipna=True, Scalar? fill_value=None"),
                .extent = Extent::Normalise,
                .defaults = {{"correction", 1}},
                .decomposition = decomposition});
  differentiate(library, {"zscore"}, formula());
  extents::define_statistics(library, kGroup, Algorithm::Standardise, [](const StatisticRow&) {
    return extents::Implementation{describe_as<InGroups>(), formula(), decomposition};
  });
  for (const ExtentKind kind : {kRolling, kExpanding, kEwm}) {
    extents::define_statistics(library, kind, Algorithm::Standardise, [&](const StatisticRow&) {
      return extents::Implementation{
          moving::description_of(kind), {}, decomposition, differentiable_form};
    });
  }
}

}  // namespace dimwise::zscore
