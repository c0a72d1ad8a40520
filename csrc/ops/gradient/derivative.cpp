// Derivatives of gradient. It is linear in its values, so backward is a transpose.
#include "ops/diff/op.h"
#include "ops/gradient/intervals.h"

namespace dimwise {
namespace {

// How `gradient` depends on its coordinates. With s the slopes of the intervals and h their widths,
//
//   result[i] = s[lower] + mix (s[upper] - s[lower])
//   mix = base + sign h[lower] / (h[lower] + h[upper])
class Grid : Intervals {
 public:
  Grid(const Arguments& call, const Tensor& like)
      : Intervals(like, maybe_wrap_dim("gradient", call.integer("dim"), like.dim())),
        rank_(like.dim()),
        coordinates_(aligned(call.tensor("coordinates"))) {
    width_ = differences(coordinates_);

    const Tensor is_last = aligned(points_.eq(like.sym_size(dim_) - 1)).to(at::kDouble);
    const Tensor is_edge = is_last + aligned(points_.eq(0));
    const auto order = double(call.integer("edge_order"));
    const Tensor sign = 1 - order * is_edge, span = lower(width_) + upper(width_);
    mix_ = order * is_last + sign * lower(width_) / span;
    mix_by_lower_ = sign * upper(width_) / span / span;
    mix_by_upper_ = -sign * lower(width_) / span / span;
  }

  Tensor coordinates_gradient(const Tensor& values, const Tensor& grad, int64_t rank) const {
    const auto times_slopes = [&](bool of_upper) {
      const Tensor rises = adjoint("_rises", {values, grad, coordinates_.detach(), dim_, of_upper});
      return times_or_zero(rises, (of_upper ? upper(width_) : lower(width_)).conj().reciprocal());
    };
    const Tensor below = times_slopes(false), above = times_slopes(true), of_mix = above - below;
    const Tensor of_widths =
        scattered(of_mix * mix_by_lower_.conj(), of_mix * mix_by_upper_.conj()) -
        scattered(below * (1 - mix_).conj(), above * mix_.conj()) / width_.conj();
    const Tensor gradient = diff_adjoint(of_widths, 1, dim_);
    return rank == rank_ ? gradient : gradient.reshape(-1);
  }

  Tensor tangent(const Tensor& values, const Tensor& of_coordinates) const {
    const Tensor slopes = differences(values) / width_,
                 widens = differences(aligned(of_coordinates));
    const Tensor of_slopes = -slopes / width_ * widens;
    const Tensor of_mix = mix_by_lower_ * lower(widens) + mix_by_upper_ * upper(widens);
    return lower(of_slopes) + mix_ * (upper(of_slopes) - lower(of_slopes)) +
           of_mix * (upper(slopes) - lower(slopes));
  }

  // Likewise, of the transpose.
  Tensor adjoint_tangent(const Tensor& values, const Tensor& of_coordinates) const {
    const Tensor widens = differences(aligned(of_coordinates)), g = wide(values);
    const Tensor moved = g * (mix_by_lower_ * lower(widens) + mix_by_upper_ * upper(widens));
    const Tensor shares = scattered(g * (1 - mix_), g * mix_);
    return diff_adjoint((scattered(-moved, moved) - shares * widens / width_) / width_, 1, dim_);
  }

 private:
  Tensor aligned(const Tensor& line) const {
    return line.dim() == 1 ? lying_along(line, dim_, rank_) : line;
  }

  int64_t rank_;
  Tensor coordinates_, width_, mix_, mix_by_lower_, mix_by_upper_;
};

// The op again, or its transpose, on other values.
Tensor with_spacing_of(const Arguments& call, const char* op, const Tensor& values,
                       bool conjugated) {
  const Tensor& coordinates = call.tensor("coordinates");
  const at::Scalar step = call["spacing"].toScalar();
  return invoke(op, {values, call["dim"],
                     conjugated && coordinates.defined() ? coordinates.conj() : call["coordinates"],
                     conjugated ? step.conj() : step, call["edge_order"], call["periodic"]})[0];
}

ByArgument gradient_backward(const Record& call, const Results& grads) {
  ByArgument gradients;
  if (call.wants("self"))
    gradients.set("self", with_spacing_of(call, "_gradient_adjoint", grads[0], true));
  if (call.wants("coordinates")) {
    const int64_t rank = call.tensor("coordinates").dim();
    gradients.set("coordinates",
                  Grid(call, grads[0]).coordinates_gradient(call.self(), grads[0], rank));
  }
  return gradients;
}

Results gradient_forward(const Record& call, const ByArgument& tangents) {
  Tensor tangent;
  if (call.wants("self"))
    tangent = with_spacing_of(call, "_gradient_along", tangents["self"], false);
  if (!call.wants("coordinates")) return {tangent};
  return {plus(tangent, Grid(call, call.self()).tangent(call.self(), tangents["coordinates"]))};
}

// u^T (A^T g) is g^T (A u), so for the coordinates the values and the gradient change places.
ByArgument gradient_adjoint_backward(const Record& call, const Results& grads) {
  ByArgument gradients;
  if (call.wants("self"))
    gradients.set("self", with_spacing_of(call, "_gradient_along", grads[0], true));
  if (call.wants("coordinates")) {
    const int64_t rank = call.tensor("coordinates").dim();
    gradients.set(
        "coordinates",
        Grid(call, grads[0]).coordinates_gradient(grads[0].conj(), call.self().conj(), rank));
  }
  return gradients;
}

Results gradient_adjoint_forward(const Record& call, const ByArgument& tangents) {
  Tensor tangent;
  if (call.wants("self"))
    tangent = with_spacing_of(call, "_gradient_adjoint", tangents["self"], false);
  if (!call.wants("coordinates")) return {tangent};
  return {
      plus(tangent, Grid(call, call.self()).adjoint_tangent(call.self(), tangents["coordinates"]))};
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  const std::vector<Formula::Saved> saves{{"self", "coordinates"}, {"coordinates"}};
  differentiate(library, {"_gradient_along"}, {gradient_backward, gradient_forward, saves});
  differentiate(library, {"_gradient_adjoint"},
                {gradient_adjoint_backward, gradient_adjoint_forward, saves});
}

}  // namespace dimwise
