// The derivative formulas of trapezoid and cumulative_trapezoid. Both are linear in the values and
// in the coordinates, so a tangent is the same op with the tangent of one in its place.

#include "ops/trapezoid/samples.h"

namespace dimwise::trapezoid {
namespace {

ByArgument backward(const Record& call, const Results& grads) {
  const int64_t rank = call.rank(), dim = maybe_wrap_dim(call.name(), call.integer("dim"), rank);
  const bool is_cumulative = !call.traits().drops_dim;
  const Tensor grad = is_cumulative ? grads[0] : grads[0].unsqueeze(dim);
  const Tensor y = saved_or_shape(call, "y", grad), &x = call.tensor("x");
  const auto gradient = [&](bool of_x) {
    return adjoint("_trapezoid_adjoint", {grad, y, aligned_coordinates(x, dim, rank),
                                          call.real("dx"), dim, is_cumulative, of_x});
  };

  ByArgument gradients;
  if (call.wants("y")) gradients.set("y", gradient(false));
  if (call.wants("x")) gradients.set("x", gradient(true).view_symint(x.sym_sizes()));
  return gradients;
}

Results forward(const Record& call, const ByArgument& tangents) {
  const auto integral = [&](const Tensor& y, const c10::IValue& x) {
    return invoke(call.name(), {y, x, call["dx"], call["dim"]})[0];
  };
  if (!call.wants("x")) return {integral(tangents["y"], call["x"])};
  const Tensor by_x = integral(call.self(), wide(tangents["x"]));
  return {call.wants("y") ? by_x + integral(wide(tangents["y"]), call["x"]) : by_x};
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  differentiate(library, {"trapezoid", "cumulative_trapezoid"},
                {backward, forward, {{"y", "x"}, {"x"}}});
}

}  // namespace dimwise::trapezoid
