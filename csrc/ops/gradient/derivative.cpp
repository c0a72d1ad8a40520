// The derivative formulas of `gradient` along one dim, and of its transpose. Both are linear in the
// values, so each is the other's backward. grid.h has the derivatives with respect to the
// coordinates.
#include "ops/gradient/grid.h"

namespace dimwise {
namespace {

Tensor coordinates_gradient(const Record& call, const Tensor& values, const Tensor& grad) {
  const int64_t dim = maybe_wrap_dim("gradient", call.integer("dim"), grad.dim());
  const Tensor& given = call.tensor("coordinates");
  const Tensor aligned = given.dim() == 1 ? lying_along(given, dim, grad.dim()) : given;
  return adjoint("_coordinates_adjoint", {values, grad, aligned, dim, call["edge_order"]})
      .view_symint(given.sym_sizes());
}

// Calls `op`, which is the derivative or its transpose, on other values with this call's spacing.
Tensor with_spacing_of(const Arguments& call, const char* op, const Tensor& values,
                       bool conjugated) {
  const Tensor& coordinates = call.tensor("coordinates");
  const at::Scalar step = call["spacing"].toScalar();
  return invoke(op, {values, call["dim"],
                     conjugated && coordinates.defined() ? coordinates.conj() : call["coordinates"],
                     conjugated ? step.conj() : step, call["edge_order"], call["periodic"]})[0];
}

// If A is the matrix of `gradient`, u^T (A^T g) = g^T (A u). So the transposed op gives its
// coordinates the gradient of `gradient` itself, with the values and the incoming gradient
// exchanged.
template <bool IsTransposed>
ByArgument gradient_backward(const Record& call, const Results& grads) {
  ByArgument gradients;
  const char* const transpose = IsTransposed ? "_gradient_along" : "_gradient_adjoint";
  if (call.wants("self")) gradients.set("self", with_spacing_of(call, transpose, grads[0], true));
  if (call.wants("coordinates")) {
    gradients.set("coordinates",
                  IsTransposed ? coordinates_gradient(call, grads[0].conj(), call.self().conj())
                               : coordinates_gradient(call, call.self(), grads[0]));
  }
  return gradients;
}

template <bool IsTransposed>
Results gradient_forward(const Record& call, const ByArgument& tangents) {
  Tensor tangent;
  if (call.wants("self")) tangent = with_spacing_of(call, call.name(), tangents["self"], false);
  if (!call.wants("coordinates")) return {tangent};
  const Grid grid(call, call.self());
  return {plus(tangent, IsTransposed ? grid.adjoint_tangent(call.self(), tangents["coordinates"])
                                     : grid.tangent(call.self(), tangents["coordinates"]))};
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  const std::vector<Formula::Saved> saves{{"self", "coordinates"}, {"coordinates"}};
  differentiate(library, {"_gradient_along"},
                {gradient_backward<false>, gradient_forward<false>, saves});
  differentiate(library, {"_gradient_adjoint"},
                {gradient_backward<true>, gradient_forward<true>, saves});
}

}  // namespace dimwise
