// The autograd formulas of logsumexp, of logcumsumexp, and of the shares that are its derivatives.
// Each turns a recorded call's gradients or tangents into those of its input or results.
#include "ops/logsumexp/linearised.h"

namespace dimwise {
namespace {

// The result is lead + excess, and the lead is treated as a constant. So the excess has the same
// derivative as the result, and their gradients add.
ByArgument logsumexp_backward(const Record& call, const Results& grads) {
  const Tensor grad = plus(grads[0], grads[2]);
  if (!grad.defined()) return {};
  const Slices slices(call);
  return {{"self",
           adjoint("_softmax",
                   {self_for_gradient(call).conj(), slices.spread(call.results[1]),
                    slices.spread(call.results[2]).conj(), slices.spread(grad), call["weights"]})}};
}

// With gap = x[t] - y[t-1], the shares are own = sigmoid(gap) and earlier = 1 - own. So d own = -d
// earlier = own earlier d gap, where d gap = dx[t] - dy[t-1] and dy obeys the recurrence in
// linearised.h. shares_forward() computes this, and shares_backward() its transpose.

ByArgument shares_backward(const Record& call, const Results& grads) {
  const Line line(call, call.rank());
  const Tensor &own = call.results[0], &earlier = call.results[1];
  const Tensor grad = plus(grads[0], grads[1].defined() ? -grads[1] : Tensor());
  const Tensor of_gap = times_or_zero((own * earlier).conj(), grad);
  return {{"self", of_gap - line.adjoint(earlier, line.opposite().delayed(of_gap), own)}};
}

Results shares_forward(const Record& call, const ByArgument& tangents) {
  const Line line(call, call.rank());
  const Tensor &own = call.results[0], &earlier = call.results[1];
  const Tensor tangent = wide(tangents["self"]);
  const Tensor gap = tangent - line.delayed(line.recur(earlier, times_or_zero(own, tangent)));
  const Tensor moved = times_or_zero(own * earlier, gap);
  return {moved, -moved};
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  save_to_differentiate(library, {"logsumexp"}, passing_to("_logsumexp", {{"rounds", true}}));
  differentiate(library, {"_logsumexp"},
                {.backward = logsumexp_backward,
                 .forward = forward_by_transposing,
                 .saves = {{"self"}, {"weights"}},
                 .saves_results = {1, 2},
                 .constant_results = {1}});
  differentiate_linearised<LinearisedLogcumsumexp>(library, {"logcumsumexp"});
  differentiate(library, {"_shares"}, {shares_backward, shares_forward, {}, {0, 1}});
}

}  // namespace dimwise
