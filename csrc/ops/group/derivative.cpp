// The derivative formulas and decompositions of the ops on groups. Backward calls the adjoint ops
// in adjoint.cpp, and the derivatives of those of sums and second moments are a few more calls of
// the same kernels. Everything else is composed of other ops, in composed.h.
#include <ATen/ops/ones.h>

#include "glue/autograd/adjoint.h"
#include "ops/group/composed.h"
#include "ops/moving/differential.h"

namespace dimwise::group {
namespace {

using traced::Lanes;

Lanes lanes_of(const SameGroups& groups, const Tensor& x) {
  return x.defined() ? Lanes(wide(x).expand_symint(groups.sizes)) : Lanes();
}

at::SymDimVector joint_sizes(const Arguments& call) {
  return at::SymDimVector(expand_with(call.self(), call.tensor("other")).sym_sizes());
}

OptionalDtype dtype_of_elements(const Arguments& call) {
  return extents::statistic_of(call).casts_elements() ? call.dtype() : std::nullopt;
}

// Returns self with the values that the kernel computes with, after any cast by `dtype=`.
Tensor cast_self(const Arguments& call) {
  return dtype_of_elements(call) ? as_narrowed(call, call.self()) : call.self();
}

// The gradient by `own`, which is the call's second input if `by_other` is set.
Tensor gradient_by(const Record& call, bool by_other, const Tensor& own, const Tensor& other,
                   const Tensor& grad) {
  const StatisticRow& row = extents::statistic_of(call);
  const Statistic statistic = by_other ? row.inputs.swapped : row.statistic;
  const SameGroups groups(call, call.sizes());
  // A sum or mean reads only where x is NaN, so its gradient needs no derivative by x.
  const Tensor x = row.state == StateKind::Totals ? own.detach() : own;
  return adjoint("_group_adjoint",
                 groups.between({x.expand_symint(call.sizes()), grad, other, int64_t(statistic)},
                                {call["skipna"], call["correction"], call.flag("bias"),
                                 dtype_of_elements(call)}));
}

ByArgument reduction_backward(const Record& call, const Results& grads) {
  return gradients_of_pair(call, [&](const Tensor& own, const Tensor& partner, bool is_other) {
    return gradient_by(call, is_other, own, partner, grads[0]);
  });
}

// Each element counts in one result, so the gradient for results of 1 is its partial derivative.
Results reduction_forward(const Record& call, const ByArgument& tangents) {
  const Tensor &x = call.self_for_kernels, &other = call.tensor("other");
  const auto term = [&](bool by_other, const Tensor& own, const Tensor& partner,
                        const Tensor& tangent) {
    if (!tangent.defined()) return tangent;
    const Tensor one = at::ones({}, own.options().dtype(at::kDouble));
    return times_or_zero(gradient_by(call, by_other, wide(own), partner, one), wide(tangent));
  };
  const Tensor terms =
      plus(term(false, x, other, tangents["self"]), term(true, other, x, tangents["other"]));
  return {SameGroups(call, call.sizes()).total(terms)};
}

class StatisticsOfGroups final : public moving::SameExtent {
 public:
  StatisticsOfGroups(const Record& call, const SameGroups& groups)
      : SameExtent(groups.sizes), call_(call), groups_(groups) {
    // The correction cancels in a statistic that takes none.
    if (extents::statistic_of(call).option == Option::Correction)
      correction_ = call.real("correction");
  }

  Tensor results(Statistic statistic, OptionalDtype dtype, const Tensor& x,
                 const Tensor& y) const override {
    const StatisticRow& row = row_of(statistic);
    NamedValues given{{"self", x}, {"dtype", dtype}};
    if (row.takes_pairs()) given.push_back({"other", y});
    if (row.option == Option::Correction) given.push_back({"correction", correction_});
    return call_.pass_to(c10::str("group_", row.name).c_str(), given)[0];
  }
  Tensor gradient(Statistic statistic, const Tensor& grad, const Tensor& x) const override {
    return adjoint("_group_adjoint", groups_.between({x, grad, Tensor(), int64_t(statistic)},
                                                     {call_["skipna"], correction_}));
  }
  // An element has one group, so its gradient has few terms to round.
  Tensor for_gradients(const Tensor& x) const override {
    return x.scalar_type() == at::kFloat ? x : wide(x);
  }

 private:
  const Record& call_;
  const SameGroups& groups_;
  double correction_ = 0;
};

// The change of a sum or mean along `u`, which is the transpose of its adjoint.
Tensor change_of_totals(const Record& call, const SameGroups& groups, const Tensor& u) {
  const Tensor& x = call.self();
  const bool is_sum = extents::statistic_of(call).statistic == Statistic::Sum;
  if (is_sum && !call.flag("skipna")) return groups.total(u);
  // Looking for a NaN takes far less time than masking u does.
  if (is_readable(x) && x.numel() > 0 && !dimwise::amax(x.detach()).isnan().item<bool>())
    return is_sum ? groups.total(u) : groups("group_mean", u, {false, {}, 0});
  const Tensor terms = adjoint("_nansum_adjoint", {x, u, Tensor()});  // u, or 0 where x is NaN
  if (is_sum) return groups.total(terms);
  // The sum of narrow terms may not fit their dtype, although their mean does.
  const Tensor means = groups("group_sum", terms, {false, {}, at::kDouble}) /
                       groups("group_count", x, {}).clamp_min(1);
  return call.flag("skipna") ? means : replaced(means, groups.total(x.isnan()).ne(0), 0);
}

// `call` is _group_adjoint. ops/moving/derivative.cpp says why these give all its derivatives.
moving::Differential differential(const Record& call, moving::Perturbation given) {
  const SameGroups groups(call, joint_sizes(call));
  const StatisticRow& row = extents::statistic_of(call);
  if (row.state == StateKind::Totals)
    return {given.results_dtype ? change_of_totals(call, groups, given.directions[0]) : Tensor()};
  given.sizes = groups.sizes, given.grad = call.tensor("grad");
  given.operands = {call.self(), call.tensor("other")};
  return differential_of_moments(StatisticsOfGroups(call, groups), row.statistic, given);
}

ByArgument backward_of_adjoint(const Record& call, const Results& grads) {
  const moving::Differential found = differential(
      call,
      {.sizes = {},
       .operands = {},
       .directions = {grads[0], {}},
       .results_dtype = call.wants("grad") ? call.tensor("grad").scalar_type() : OptionalDtype(),
       .wants_gradient = {call.wants("self"), call.wants("other")}});
  return {{"grad", found.results},
          {"self", moving::or_zeros(call, found.gradients[0], "self")},
          {"other", moving::or_zeros(call, found.gradients[1], "other")}};
}

Results forward_of_adjoint(const Record& call, const ByArgument& tangents) {
  Tensor tangent;
  if (tangents["self"].defined() || tangents["other"].defined()) {
    tangent = differential(call, {.sizes = {},
                                  .operands = {},
                                  .directions = {tangents["self"], tangents["other"]},
                                  .wants_gradient = {true, false}})
                  .gradients[0];
  }
  if (!tangents["grad"].defined()) return {tangent};
  return {plus(tangent, adjoint_of(call, "_group_adjoint", {{"grad", tangents["grad"]}}))};
}

ByArgument scan_backward(const Record& call, const Results& grads) {
  const SameGroups groups(call, call.sizes());
  return {{"self", adjoint("_group_scan_adjoint",
                           groups.between({call.self_for_kernels, grads[0],
                                           int64_t(extents::statistic_of(call).statistic)},
                                          {call["skipna"], call["reverse"], call.flag("exclusive"),
                                           dtype_of_elements(call)}))}};
}

Results scan_forward(const Record& call, const ByArgument& tangents) {
  return {SortedScan(call, cast_self(call)).tangent(tangents["self"])};
}

ByArgument broadcast_backward(const Record& call, const Results& grads) {
  return {{"result", SameGroups(call, call.sizes()).total(grads[0])}};
}

Results broadcast_forward(const Record& call, const ByArgument& tangents) {
  const Tensor tangent = tangents["result"];
  return {tangent.defined() ? SameGroups(call, call.sizes()).spread(tangent)
                            : at::zeros_like(call.results[0])};
}

std::vector<Formula::Saved> inputs_and_groups() {
  return {{"labels"}, {"offsets"}, {"order"}, {"self"}, {"other"}};
}

}  // namespace

Formula reduction_formula() { return {reduction_backward, reduction_forward, inputs_and_groups()}; }
Formula scan_formula() { return {scan_backward, scan_forward, inputs_and_groups()}; }

PartialFormula formula_of_adjoint() {
  const auto applies = [](const Arguments& call) {
    const StateKind state = extents::statistic_of(call).state;
    return state == StateKind::Totals || state == StateKind::Variance ||
           state == StateKind::Covariance;
  };
  std::vector<Formula::Saved> saves = inputs_and_groups();
  saves.push_back({"grad"});
  return {applies, {backward_of_adjoint, forward_of_adjoint, saves}};
}

Results decomposition(const Arguments& call) {
  const at::ScalarType dtype = meta_function_of(call.op())(call)->meta.results[0].dtype;
  const SameGroups groups(call, joint_sizes(call));
  const StatisticSpec spec = settings_of(call);
  const double usual = row_of(spec.statistic).fill;
  const Lanes filler(call["fill_value"].isNone() ? usual : call.real("fill_value"));
  const Lanes x = lanes_of(groups, cast_self(call)), y = lanes_of(groups, call.tensor("other"));
  return {traced::ByGroups(groups, spec).results(x, y, filler).value.to(dtype).contiguous()};
}

Tensor expanded_gradient(const Arguments& adjoint) {
  const SameGroups groups(adjoint, joint_sizes(adjoint));
  const StatisticSpec spec = settings_of(adjoint);
  const Tensor grad =
      wide(adjoint.tensor("grad")).expand_symint(Grouping(adjoint, groups.sizes).per_group);
  Lanes x = lanes_of(groups, as_narrowed(adjoint, adjoint.self()));
  if (spec.statistic == Statistic::Sum)
    return spec.skips_nan ? replaced(groups.spread(grad), x.value.isnan(), 0) : groups.spread(grad);
  if (spec.statistic == Statistic::Prod) {
    const Tensor is_missing = x.value.isnan(), factors = replaced(x.value, is_missing, 1);
    const auto others = [&](bool reverse) {
      // The only NaN among these is 0 times infinity, which in a derivative counts as 0.
      const Tensor products = groups("group_cumprod", factors, {false, {}, reverse, true, 0});
      return replaced(products, products.isnan(), 0);
    };
    const Tensor own = spec.skips_nan ? grad : replaced(grad, groups.total(is_missing).ne(0), 0);
    return replaced(times_or_zero(times_or_zero(others(false), others(true)), groups.spread(own)),
                    is_missing, 0);
  }
  traced::Tape tape;
  x.tape = &tape;
  const Lanes y = lanes_of(groups, adjoint.tensor("other"));
  return tape.gradient(traced::ByGroups(groups, spec).results(x, y, Lanes(0)).place, grad);
}

Tensor expanded_scan_gradient(const Arguments& adjoint) {
  return SortedScan(adjoint, as_narrowed(adjoint, adjoint.self())).gradient(adjoint.tensor("grad"));
}

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  differentiate(library, {"group_broadcast"},
                {broadcast_backward, broadcast_forward, {{"labels"}, {"offsets"}, {"order"}}});
}

}  // namespace dimwise::group
