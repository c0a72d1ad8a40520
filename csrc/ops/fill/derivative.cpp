// The autograd formulas of ffill and bfill. Backward calls _fill_adjoint, and forward mode runs the
// recurrence in op.h on the tangent.
#include "ops/fill/op.h"

namespace dimwise::fill {
namespace {

Line line_of(const Record& call) {
  return {Line(call, call.rank()).dim, call.traits().runs_backwards || call.flag("reverse")};
}

ByArgument backward(const Record& call, const Results& grads) {
  const Line line = line_of(call);
  return {{"self", adjoint("_fill_adjoint", {call.self_for_kernels, grads[0], line.dim,
                                             line.reverse, call["limit"], checkpoints_of(call)})}};
}

Results forward(const Record& call, const ByArgument& tangents) {
  const Line line = line_of(call);
  return {line.recur(linearise(call, line).a, without_skipped(call, tangents["self"]))};
}

// Only a fill with a limit saves checkpoints. Without one, the gradient needs no forward scan.
bool saves(const Arguments& call) { return !call["limit"].isNone() && needs_checkpoints(call); }

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  differentiate_scans(library, {"ffill", "bfill"}, {backward, forward, {{"self"}}}, "_saving_fill",
                      saves);
}

}  // namespace dimwise::fill
