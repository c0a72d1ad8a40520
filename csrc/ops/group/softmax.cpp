// Defines group_softmax and group_log_softmax, which give a result for each element, with their
// derivatives and decompositions. softmax.h has the formulas.
#include "ops/group/adjoint.h"
#include "ops/group/composed.h"

namespace dimwise::group {
namespace {

// The adjoint op has an argument to say which of the two it serves.
bool takes_log(const Arguments& call) {
  return call.flag("log") || call.traits().statistic == Statistic::LogSoftmax;
}

// Finds each group's parameters and maps the elements by them. Only the gradient has a `grad`.
void run_softmax(const Arguments& call, const Grouping& grouping, const Filler& filler,
                 const Tensor& result) {
  const Tensor &x = call.self(), &grad = call.tensor("grad");
  const StatisticSpec settings{
      .statistic = takes_log(call) ? Statistic::LogSoftmax : Statistic::Softmax,
      .dtype = element_for({x, grad, result}),
      .skips_nan = call.flag("skipna"),
      .pass = grad.defined() ? Pass::Gradient : Pass::Results};
  const Tensor parameters = allocate_parameters(
      grouping, x, grad.defined() ? kSoftmaxGradientParameters : kSoftmaxParameters, at::kDouble);

  if (parameters.numel() > 0)
    GroupPlan(grouping, x, {x, grad}).reduce({{}, settings, {}}, parameters);
  GroupPlan plan(grouping, x, {x, grad});
  plan.per_group(Groups::kPerGroup, parameters);
  plan.per_step(kResult, result);
  plan.map({{}, settings.statistic, settings.dtype, settings.pass, filler});
}

class SoftmaxInGroups final : public GroupedCall {
 public:
  explicit SoftmaxInGroups(const Arguments& arguments) : GroupedCall(arguments) {
    TORCH_CHECK(!expanded.is_complex(), meta.op, "(): takes no complex tensor");
    meta.can_overwrite_input = true;
    meta.add_result_like_self(moving::dtype_of_results(call, expanded.scalar_type()));
    filler_ = filler_of(call, meta.results[0].dtype, {NAN, 0});
  }

  void run(at::TensorList results) const override {
    run_softmax(call, grouping, filler_, results[0]);
  }

 private:
  Filler filler_;
};

class SoftmaxGradient final : public GradientCall {
 public:
  explicit SoftmaxGradient(const Arguments& arguments) : GradientCall(arguments) {
    meta.add_broadcast_input("grad", grad, expanded.sym_sizes(), "input's shape");
  }

  void run(at::TensorList results) const override { run_softmax(call, grouping, {}, results[0]); }
};

// The same in other ops, in float64: the decomposition, forward mode and higher derivatives.
class ComposedSoftmax {
 public:
  explicit ComposedSoftmax(const Arguments& call)
      : groups_(call, call.self().sym_sizes()), takes_log_(takes_log(call)) {
    const Tensor x = wide(call.self()), constant = x.detach();
    // This is NaN in a group that has a NaN which is not skipped.
    const Tensor lead = groups_.spread(groups_("group_max", constant, {call["skipna"], 0}));
    const Tensor one = at::ones({}, constant.options());
    is_grouped_ = groups_.spread(one).ne(0);
    is_defined_ = is_grouped_ & constant.eq(constant) & lead.eq(lead);
    is_term_ = is_defined_ & constant.gt(-HUGE_VAL);
    has_effect_ = is_defined_ & lead.gt(-HUGE_VAL);
    const Tensor is_tied_infinity = constant.eq(lead) & lead.abs().eq(HUGE_VAL);
    gaps_ = replaced(x - lead, is_tied_infinity | is_term_.logical_not(), 0);
    const Tensor terms = kept(is_term_, gaps_.exp());
    totals_ = at::where(has_effect_, in_each_group(terms), one);
    shares_ = terms / totals_;
  }

  Tensor results(double filler) const {
    const Tensor found =
        takes_log_ ? at::where(is_term_, gaps_ - totals_.log(), -HUGE_VAL) : shares_;
    return at::where(is_grouped_, at::where(is_defined_, found, NAN), filler);
  }
  Tensor gradient(const Tensor& of_results) const {
    if (!takes_log_) return tangent(of_results);  // The Jacobian of a softmax is symmetric.
    const Tensor grad = kept(has_effect_, wide(of_results));
    return grad - times_or_zero(shares_, in_each_group(grad));
  }
  Tensor tangent(const Tensor& of_input) const {
    const Tensor change = kept(has_effect_, wide(of_input));
    const Tensor centred = change - in_each_group(times_or_zero(shares_, change));
    return takes_log_ ? kept(has_effect_, centred) : times_or_zero(shares_, centred);
  }

 private:
  static Tensor kept(const Tensor& mask, const Tensor& x) { return at::where(mask, x, 0.); }
  Tensor in_each_group(const Tensor& terms) const { return groups_.spread(groups_.total(terms)); }

  SameGroups groups_;
  bool takes_log_;
  Tensor is_grouped_, is_defined_, is_term_, has_effect_, gaps_, totals_, shares_;
};

Results softmax_decomposition(const Arguments& call) {
  const double filler = call["fill_value"].isNone() ? NAN : call.real("fill_value");
  return {as_described(call, ComposedSoftmax(call).results(filler))[0].contiguous()};
}

Tensor expanded_softmax_gradient(const Arguments& adjoint) {
  return ComposedSoftmax(adjoint).gradient(adjoint.tensor("grad"));
}

ByArgument softmax_backward(const Record& call, const Results& grads) {
  const NamedValues given{
      {"self", call.self_for_kernels}, {"grad", grads[0]}, {"log", takes_log(call)}};
  return {{"self", adjoint_of(call, "_group_softmax_adjoint", given)}};
}

Results softmax_forward(const Record& call, const ByArgument& tangents) {
  return {ComposedSoftmax(call).tangent(tangents["self"])};
}

}  // namespace

static_assert(std::ranges::count(kStatistics, Algorithm::Normalise, &StatisticRow::algorithm) == 2,
              "this file would compute a new row as a softmax");

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  extents::define_statistics(library, kGroup, Algorithm::Normalise, [](const StatisticRow&) {
    return extents::Implementation{
        describe_as<SoftmaxInGroups>(),
        {softmax_backward, softmax_forward, {{"self"}, {"labels"}, {"offsets"}, {"order"}}},
        softmax_decomposition};
  });
  define_adjoint<SoftmaxGradient, expanded_softmax_gradient>(
      library, extents::traits_of(kGroup, "_group_softmax_adjoint", "Tensor self, Tensor grad",
                                  "bool skipna=True, bool log=False"));
}

}  // namespace dimwise::group
