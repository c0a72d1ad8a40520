// The derivatives of diff and of its transpose. Both are linear, so forward mode applies the op to
// the tangents, and backward applies the other op to the gradient.
#include <ATen/ops/zeros.h>

#include "ops/diff/op.h"

namespace dimwise {
namespace {

ByArgument diff_backward(const Record& call, const Results& grads) {
  const int64_t n = call.integer("n"), dim = call.integer("dim");
  if (n == 0) return {{"self", grads[0]}};
  // An empty result depends on no input, so the gradients are zeros. The transpose would have
  // length n, which need not be the length of the inputs.
  const bool is_empty = TORCH_GUARD_OR_FALSE(grads[0].sym_numel().sym_eq(0));
  const Tensor joined = is_empty ? Tensor() : diff_adjoint(grads[0], n, dim);
  ByArgument gradients;
  c10::SymInt first = 0;
  for (const char* part : {"prepend", "self", "append"}) {
    const Input* const input = call.input(part);
    if (!input) continue;
    const c10::SymInt length =
        input->sizes.empty() ? 1 : input->sizes[maybe_wrap_dim("diff", dim, call.rank())];
    if (input->is_wanted) {
      gradients.set(part, is_empty ? at::zeros_symint(input->sizes, grads[0].options())
                                   : joined.narrow_symint(dim, first, length));
    }
    first += length;
  }
  return gradients;
}

Results diff_forward(const Record& call, const ByArgument& tangents) {
  const auto tangent = [&](const char* part) -> OptionalTensor {
    if (!call.input(part)) return std::nullopt;
    if (call.wants(part)) return tangents[part];
    return at::zeros({}, call.results[0].options()).expand_symint(call.input(part)->sizes);
  };
  return {dimwise::diff(tangent("self").value_or(Tensor()), call.integer("n"), call.integer("dim"),
                        tangent("prepend"), tangent("append"))};
}

ByArgument diff_adjoint_backward(const Record& call, const Results& grads) {
  return {{"self", dimwise::diff(grads[0], call.integer("n"), call.integer("dim"))}};
}

Results diff_adjoint_forward(const Record& call, const ByArgument& tangents) {
  return {diff_adjoint(tangents["self"], call.integer("n"), call.integer("dim"))};
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  differentiate(library, {"diff"}, {diff_backward, diff_forward});
  differentiate(library, {"_diff_adjoint"}, {diff_adjoint_backward, diff_adjoint_forward});
}

}  // namespace dimwise
