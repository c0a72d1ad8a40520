// The derivative formulas and decompositions of rolling, expanding and ewm, and of their adjoint
// op. Backward calls that op, and all other derivatives come from differential.h.
#include <ATen/ExpandUtils.h>
#include <ATen/ops/zeros_like.h>

#include "glue/autograd/adjoint.h"
#include "ops/moving/differential.h"
#include "ops/moving/doubling.h"
#include "ops/moving/running_sums.h"

namespace dimwise::moving {
namespace {

ByArgument backward(const Record& call, const Results& grads) {
  const StatisticRow& row = extents::statistic_of(call);
  return gradients_of_pair(call, [&](const Tensor& own, const Tensor& partner, bool is_other) {
    const Statistic statistic = is_other ? row.inputs.swapped : row.statistic;
    return adjoint(
        "_moving_adjoint",
        {grads[0], own, partner, int64_t(statistic), call["dim"], call["window"], call["alpha"],
         call["min_periods"], call.flag("center"), call.flag("adjust"), call.flag("ignore_na"),
         call["skipna"], call.real("correction"), call.flag("bias"), call["bounds"]});
  });
}

Results forward(const Record& call, const ByArgument& tangents) {
  return {differential(call, {.sizes = call.sizes(),
                              .operands = {call.self(), call.tensor("other")},
                              .directions = {tangents["self"], tangents["other"]},
                              .results_dtype = call.results[0].scalar_type()})
              .results};
}

// The adjoint op is J^T self, where J is the Jacobian by `own`. So its transpose in self is J, and
// since a Hessian is symmetric, its transpose in the operands is the change of their gradients.
ByArgument backward_of_adjoint(const Record& call, const Results& grads) {
  const Tensor& grad = call.self();
  const Differential found = differential(
      call, {.sizes = call.sizes(),
             .operands = {call.tensor("own"), call.tensor("other")},
             .directions = {grads[0], {}},
             .results_dtype = call.wants("self") ? grad.scalar_type() : OptionalDtype(),
             .wants_gradient = {call.wants("own"), call.wants("other")},
             .grad = grad});
  return {{"self", found.results},
          {"own", or_zeros(call, found.gradients[0], "own")},
          {"other", or_zeros(call, found.gradients[1], "other")}};
}

Results forward_of_adjoint(const Record& call, const ByArgument& tangents) {
  Tensor tangent;
  if (tangents["own"].defined() || tangents["other"].defined()) {
    tangent = differential(call, {.sizes = call.sizes(),
                                  .operands = {call.tensor("own"), call.tensor("other")},
                                  .directions = {tangents["own"], tangents["other"]},
                                  .wants_gradient = {true, false},
                                  .grad = call.self()})
                  .gradients[0];
    if (tangent.defined()) tangent = at::sum_to(tangent, call.results[0].sym_sizes());
  }
  if (!tangents["self"].defined()) return {tangent};
  return {plus(tangent, adjoint_of(call, "_moving_adjoint", {{"self", tangents["self"]}}))};
}

}  // namespace

Tensor or_zeros(const Record& call, const Tensor& gradient, std::string_view argument) {
  if (gradient.defined() || !call.wants(argument)) return gradient;
  return call.tensor(argument).new_zeros({}).expand_symint(call.input(argument)->sizes);
}

Formula formula() { return {backward, forward, {{"self"}, {"other"}, {"bounds"}}}; }

Formula formula_of_adjoint() {
  return {backward_of_adjoint, forward_of_adjoint, {{"self"}, {"own"}, {"other"}, {"bounds"}}};
}

Results decomposition(const Arguments& call) {
  const ResultSpec spec = meta_function_of(call.op())(call)->meta.results[0];
  if (const Tensor found = by_running_sums(call, spec.dtype); found.defined()) return {found};
  const TracedOperands operands(call, call.self(), spec.sizes);
  return {operands.shaped(operands.results().value).to(spec.dtype).contiguous()};
}

Tensor expanded_gradient(const Arguments& adjoint) {
  const Tensor &grad = adjoint.self(), own = with_rank(adjoint.tensor("own"), grad.dim());
  traced::Tape tape;
  TracedOperands operands(adjoint, own, grad.sym_sizes());
  operands.x.tape = &tape;
  const traced::Lanes results = operands.results();
  const Tensor terms = results.tape
                           ? operands.shaped(tape.gradient(results.place, operands.spread(grad)))
                           : at::zeros_like(grad);
  return at::sum_to(terms, own.sym_sizes());
}

}  // namespace dimwise::moving
