// Derivatives of gradient. It is linear in its values, so backward is a transpose.
#include <ATen/ops/arange.h>
#include <ATen/ops/zeros.h>

#include "glue/autograd/tools.h"
#include "ops/diff/op.h"

namespace dimwise {
namespace {

// How `gradient` depends on its coordinates. With s the slopes of the intervals and h their widths,
//
//   result[i] = s[lower] + mix (s[upper] - s[lower])
//   mix = base + sign h[lower] / (h[lower] + h[upper])
//
// where `lower` and `upper` are the intervals on either side of i, or the nearest two at an edge.
class Grid {
 public:
  Grid(const Arguments& call, const Tensor& like)
      : dim_(wrap_dim("gradient", call.integer("dim"), like.dim())), rank_(like.dim()) {
    const c10::SymInt length = like.sym_size(dim_);
    const Tensor points = at::arange(length, like.options().dtype(at::kLong));
    lower_ = (points - 1).clamp_max(length - 3).clamp_min(0);
    upper_ = (lower_ + 1).clamp_max(length - 2);
    width_ = differences(aligned(call.tensor("coordinates")));

    const Tensor is_last = aligned(points.eq(length - 1)).to(at::kDouble);
    const Tensor is_edge = is_last + aligned(points.eq(0));
    const auto order = double(call.integer("edge_order"));
    const Tensor sign = 1 - order * is_edge, span = lower(width_) + upper(width_);
    mix_ = order * is_last + sign * lower(width_) / span;
    mix_by_lower_ = sign * upper(width_) / span / span;
    mix_by_upper_ = -sign * lower(width_) / span / span;
  }

  Tensor coordinates_gradient(const Tensor& values, const Tensor& grad, int64_t rank) const {
    const Tensor slopes = differences(values) / width_;
    const Tensor of_mix = times_or_zero((upper(slopes) - lower(slopes)).conj(), wide(grad));
    const Tensor of_widths =
        scattered(of_mix * mix_by_lower_.conj(), of_mix * mix_by_upper_.conj()) -
        times_or_zero((slopes / width_).conj(), slopes_gradient(grad));
    Tensor gradient = diff_adjoint(of_widths, 1, dim_);
    if (rank == rank_) return gradient;
    return dimwise::sum(gradient, dims_in(~DimSet().set(dim_), rank_));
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
  // Integers are subtracted before they are rounded.
  Tensor differences(const Tensor& x) const {
    return wide(dimwise::diff(is_integral(x.scalar_type()) ? x.to(at::kLong) : wide(x), 1, dim_));
  }
  Tensor lower(const Tensor& intervals) const { return intervals.index_select(dim_, lower_); }
  Tensor upper(const Tensor& intervals) const { return intervals.index_select(dim_, upper_); }

  // The transpose of lower() and upper(). Added apart, so that the order of atomics cannot show.
  Tensor scattered(const Tensor& to_lower, const Tensor& to_upper) const {
    at::SymDimVector sizes(to_lower.sym_sizes());
    sizes[dim_] = sizes[dim_] - 1;
    const Tensor zeros = at::zeros_symint(sizes, to_lower.options());
    return zeros.index_add(dim_, lower_, to_lower) + zeros.index_add(dim_, upper_, to_upper);
  }

  Tensor slopes_gradient(const Tensor& grad) const {
    return scattered(wide(grad) * (1 - mix_).conj(), wide(grad) * mix_.conj());
  }

  int64_t dim_, rank_;
  Tensor lower_, upper_, width_, mix_, mix_by_lower_, mix_by_upper_;
};

// The op again, or its transpose, on other values.
Tensor with_spacing_of(const Arguments& call, const char* op, const Tensor& values,
                       bool conjugated) {
  const Tensor& coordinates = call.tensor("coordinates");
  const at::Scalar step = call["spacing"].toScalar();
  return invoke(op, {values, call["dim"],
                     conjugated && coordinates.defined() ? coordinates.conj() : call["coordinates"],
                     conjugated ? step.conj() : step, call["edge_order"]})[0];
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

TORCH_LIBRARY_IMPL(dimwise, Autograd, library) {
  const std::vector<Formula::Saved> saves{{"self", "coordinates"}, {"coordinates"}};
  differentiate(library, {"_gradient_along"}, {gradient_backward, gradient_forward, saves});
  differentiate(library, {"_gradient_adjoint"},
                {gradient_adjoint_backward, gradient_adjoint_forward, saves});
}

}  // namespace dimwise
