// Derivatives of ffill and bfill.
#include "ops/fill/op.h"

namespace dimwise::fill {
namespace {

Line line_of(const Record& call) {
  return {Line(call, call.rank()).dim, call.traits().runs_backwards};
}

ByArgument backward(const Record& call, const Results& grads) {
  const Line line = line_of(call);
  return {{"self", adjoint("_fill_adjoint", {call.self_for_kernels, grads[0], line.dim,
                                             line.reverse, call["limit"]})}};
}

Results forward(const Record& call, const ByArgument& tangents) {
  const Line line = line_of(call);
  return {line.recur(linearise(call, line).a, without_skipped(call, tangents["self"]))};
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  differentiate(library, {"ffill", "bfill"}, {backward, forward, {{"self"}}});
}

}  // namespace dimwise::fill
