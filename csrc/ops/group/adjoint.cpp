// Defines _group_adjoint and _group_scan_adjoint, which take the gradient of a grouped statistic or
// scan and give that of its input. gradient.h has their arithmetic.
#include "ops/group/adjoint.h"

#include "glue/forms/variants.h"
#include "ops/group/scan_in_pieces.h"

namespace dimwise::group {
namespace {

class StatisticGradient : public GradientCall {
 protected:
  explicit StatisticGradient(const Arguments& arguments)
      : GradientCall(arguments),
        row(extents::statistic_of(arguments)),
        settings(settings_of(arguments)) {}

  // Whether `dtype=` rounds a product's factors. A sum or mean is linear, so there it changes no
  // gradient.
  bool rounds_factors() const {
    return settings.statistic == Statistic::Prod && narrowing_dtype(call);
  }

  const StatisticRow& row;
  StatisticSpec settings;
};

// A reduction finds the parameters of each group, and a map takes them to its elements.
class ReductionGradient final : public StatisticGradient {
 public:
  explicit ReductionGradient(const Arguments& arguments) : StatisticGradient(arguments) {
    TORCH_CHECK_VALUE(
        row.gradient != GradientForm::None && row.takes_pairs() == call.tensor("other").defined(),
        meta.op, "(): ", row.name, " has no such gradient");
    add_per_group("grad");
  }

  void run(at::TensorList results) const override {
    const Statistic statistic = settings.statistic;
    const bool is_plain = statistic == Statistic::Sum && !settings.skips_nan;
    const Tensor parameters = statistic == Statistic::Sum ? as_lanes(grad, is_plain) : slopes();
    GroupPlan plan = plan_of_elements();
    plan.per_group(Groups::kPerGroup, parameters);
    plan.per_step(kResult, results[0]);
    plan.map({{}, statistic, element(), is_plain ? Pass::Results : Pass::Gradient, {}});
  }

 private:
  DType element() const { return element_for({expanded, call.tensor("other")}); }
  at::ScalarType linear_lanes() const {
    return expanded.scalar_type() == at::kDouble ? at::kDouble : at::kFloat;
  }
  // Casts the gradient here, once for each group, and not in the map for each step.
  Tensor as_lanes(const Tensor& x, bool is_plain) const {
    return x.to(is_plain ? expanded.scalar_type() : linear_lanes());
  }

  GroupPlan plan_of_elements() const {
    GroupPlan plan(grouping, expanded, {expanded, call.tensor("other")});
    if (rounds_factors()) plan.recast_input(recast_of(call, DType::Double));
    return plan;
  }

  Tensor slopes() const {
    const Tensor layers =
        allocate_parameters(grouping, expanded, parameters_of(row.gradient),
                            row.gradient == GradientForm::Constant ? linear_lanes() : at::kDouble);
    StatisticSpec spec = settings;
    spec.pass = Pass::Slopes, spec.dtype = element();
    GroupPlan plan = plan_of_elements();
    plan.per_group(Groups::kPerGroup, grad);
    if (layers.numel() > 0) plan.reduce({{}, spec, kNoIndex}, layers);
    return layers;
  }
};

class ScanGradient final : public StatisticGradient {
 public:
  explicit ScanGradient(const Arguments& arguments) : StatisticGradient(arguments) {
    TORCH_CHECK_VALUE(row.scan, meta.op, "(): ", row.name, " has no scan");
    meta.add_broadcast_input("grad", grad, expanded.sym_sizes(), "input's shape");
  }

  void run(at::TensorList results) const override {
    const Statistic statistic = settings.statistic;
    const bool reverse = call.flag("reverse");
    if (!expanded.is_cpu() && !Part::current() && statistic != Statistic::Sum)
      return run_in_one_call(results[0]);
    const bool trace_fits = trace_dtype() == expanded.scalar_type();
    if ((!trace_fits || rounds_factors()) && !Part::current() && !Pieces(expanded).is_one())
      return ScanInPieces(call, grouping, settings).find_gradient(grad, results[0]);

    const Tensor x = rounds_factors() ? as_narrowed(call, expanded) : expanded;
    const Tensor trace = statistic == Statistic::Sum ? x
                         : trace_fits
                             ? results[0]
                             : allocate({at::SymDimVector(x.sym_sizes()), trace_dtype()}, x);
    GroupPlan plan(grouping, x);
    if (statistic != Statistic::Sum) {
      const bool is_product = statistic == Statistic::Prod;
      plan.per_step(kInput, x);
      plan.per_step(kResult, trace);
      plan.scan({{},
                 statistic,
                 is_product ? DType::Double : element_for({expanded}),
                 Pass::Slopes,
                 {is_product, settings.skips_nan},
                 {}},
                reverse);
    }
    plan.per_step(kInput, grad);
    plan.per_step(input_slot(1), x);
    plan.per_step(input_slot(2), trace);
    plan.per_step(kResult, results[0]);
    plan.scan({{},
               statistic,
               element_for({expanded, grad}),
               Pass::Gradient,
               {call.flag("exclusive"), settings.skips_nan},
               {}},
              !reverse);
  }

 private:
  // A GPU keeps the trace on chip.
  void run_in_one_call(const Tensor& result) const {
    GroupPlan plan(grouping, expanded, {expanded, grad});
    if (rounds_factors()) plan.recast_input(recast_of(call, DType::Double));
    plan.per_step(kResult, result);
    plan.scan({{},
               settings.statistic,
               element_for({expanded}),
               Pass::Gradient,
               {call.flag("exclusive"), settings.skips_nan},
               {},
               /*finds_trace=*/true},
              call.flag("reverse"));
  }

  // The trace is kept in the gradient's own tensor, unless that dtype has too little range or too
  // few digits.
  at::ScalarType trace_dtype() const {
    if (settings.statistic == Statistic::Prod) return at::kDouble;
    const at::ScalarType own = expanded.scalar_type();
    return settings.statistic == Statistic::LogSumExp ? at::promoteTypes(own, at::kFloat) : own;
  }
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  define_adjoint<ReductionGradient, expanded_gradient>(
      library,
      extents::traits_of(
          kGroup, "_group_adjoint", "Tensor self, Tensor grad, Tensor? other, int statistic",
          "bool skipna=True, Scalar? correction=None, bool bias=False, ScalarType? dtype=None"),
      nullptr, formula_of_adjoint());
  define_adjoint<ScanGradient, expanded_scan_gradient>(
      library,
      extents::traits_of(
          kGroup, "_group_scan_adjoint", "Tensor self, Tensor grad, int statistic",
          "bool skipna=True, bool reverse=False, bool exclusive=False, ScalarType? dtype=None"));
}

}  // namespace dimwise::group
