// Saves the checkpoints of a scan on a GPU, and plans the kernel that gives its gradient from them.
#include "glue/autograd/checkpoints.h"

#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/stack.h>

#include "glue/forms/variants.h"

namespace dimwise {
namespace {

// torch guards on whether a size is 0 or 1, and would compile again for short lines. So the
// checkpoints of a short line are padded with zeros to a size of 2.
c10::SymInt at_least_two(const c10::SymInt& numbers) { return numbers.max(2); }

}  // namespace

bool needs_checkpoints(const Arguments& call) {
  if (!needs_gradient(call.self()) || !has_fused_adjoint(call.self())) return false;
  const ResultSpec result = meta_function_of(call.op())(call)->meta.results[0];
  if (result.sizes.empty() || is_integral(result.dtype)) return false;
  // A symbolic length counts as long, so that no guard is set.
  const c10::SymInt& steps = result.sizes[Line(call, std::ssize(result.sizes)).dim];
  return steps.maybe_as_int().value_or(INT64_MAX) > kCheckpointSteps;
}

void differentiate_scans(torch::Library& library, Names ops, Formula formula, const char* saving_op,
                         bool (*applies)(const Arguments&)) {
  const auto saving = [=](const Arguments& call) {
    return call.pass_to(saving_op,
                        {{"reverse", call.flag("reverse") || call.traits().runs_backwards}});
  };
  save_to_differentiate(library, ops, saving, applies, formula);
  formula.saves_results = formula.constant_results = {1};
  differentiate(library, {saving_op}, formula);
}

ResultSpec describe_checkpoints(const ResultSpec& result, int64_t dim, int numbers) {
  ResultSpec spec{result.sizes, widest_dtype(result.dtype), {dim}};
  spec.sizes[dim] =
      at_least_two((spec.sizes[dim] + (kCheckpointSteps - 1)) / kCheckpointSteps * numbers);
  for (int64_t d = 0; d < std::ssize(spec.sizes); ++d) {
    if (d != dim) spec.order.push_back(d);
  }
  return spec;
}

Tensor as_checkpoints(const Line& line, at::TensorList numbers) {
  const Tensor all = at::stack(numbers, line.dim + 1);
  const Tensor kept = (line.reverse ? all.flip(line.dim) : all)
                          .slice(line.dim, 0, {}, kCheckpointSteps)
                          .flatten(line.dim, line.dim + 1);
  at::SymDimVector padding(2 * (kept.dim() - line.dim), 0);
  padding.back() = at_least_two(kept.sym_size(line.dim)) - kept.sym_size(line.dim);
  return at::constant_pad_nd_symint(kept, padding);
}

void FusedAdjoint::find_checkpoints(const Arguments& call, const Line& line, const char* op,
                                    int numbers) {
  Tensor found = call.tensor("checkpoints");
  if (!found.defined()) {
    if (values.size(line.dim) <= kCheckpointSteps) return;
    const c10::OperatorHandle scan = find_op("dimwise", op);
    const Stack stack = call.values_for(op);
    const Arguments arguments(scan, stack);
    const std::unique_ptr<Call> forward = meta_function_of(scan)(arguments);
    found = allocate(forward->meta.results[1], values);
    forward->run({Tensor(), found});
  }
  const ResultSpec expected =
      describe_checkpoints({at::SymDimVector(values.sym_sizes()), at::kDouble}, line.dim, numbers);
  TORCH_CHECK(found.sym_sizes() == at::SymIntArrayRef(expected.sizes), call.name(),
              "(): checkpoints must have shape ", at::SymIntArrayRef(expected.sizes), ", but have ",
              found.sym_sizes());
  checkpoints = found;
}

void FusedAdjoint::run(const Line& line, const Launch& launch) const {
  constexpr Slot kCheckpoints = ScanAdjointOptions::kCheckpoints;
  Tensor starts = checkpoints;
  // The kernel addresses the checkpoints and the initial gradient with one set of strides.
  if (starts.defined() && initial_gradient.defined()) {
    at::DimVector sizes(values.sizes());
    sizes[line.dim] = starts.size(line.dim);
    starts = starts.expand(sizes).movedim(line.dim, 0).contiguous().movedim(0, line.dim);
  }
  Planner planner(values, line.dim);
  planner.read(ScanAdjointOptions::kGrad, grad);
  planner.read(kSecondOperand, paired);
  planner.read(kCheckpoints, starts.defined() ? starts.narrow(line.dim, 0, 1) : initial_gradient);
  planner.read(output_slot(0), gradient);
  planner.read(output_slot(1), paired_gradient);
  Plan& plan = planner.finish();
  if (line.reverse) plan.reverse();
  if (starts.defined()) {
    plan.along[0].stride.of[kCheckpoints] = starts.stride(line.dim);
  } else {
    plan.operands[kCheckpoints] = {};
  }
  Device device(values);
  launch(plan, device);
}

}  // namespace dimwise
