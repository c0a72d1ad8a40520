// The derivative formulas and decompositions of the ops on groups. Backward calls the adjoint ops
// in adjoint.cpp. Everything else is composed of other ops, in composed.h.
#include <ATen/ops/ones.h>

#include "glue/autograd/adjoint.h"
#include "ops/group/composed.h"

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
  return adjoint("_group_adjoint",
                 groups.between({own.expand_symint(call.sizes()), grad, other, int64_t(statistic)},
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
