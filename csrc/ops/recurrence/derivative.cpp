// Derivatives of the scans.
//
// The tangent of a scan obeys a linear recurrence, dy[t] = a[t] dy[t-1] + scale[t] dx[t]:
//
//   cumprod        a is x, and the scale is the product before it
//   logcumsumexp   a and the scale are the shares that the earlier terms and x have in the sum
//   cummax         the scale is 1 where x takes the lead, and a is 1 elsewhere
//
// Forward mode runs that recurrence, and backward its transpose. Neither divides.
#include "ops/recurrence/op.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/where.h>
#include <ATen/ops/zeros_like.h>

#include "glue/autograd/tools.h"

namespace dimwise {
namespace {

// The dim of a scan, and its direction.
struct Line {
  int64_t dim;
  bool reverse;

  Line(const Arguments& call, int64_t rank)
      : dim(wrap_dim(call.name(), call.integer("dim"), rank)), reverse(call.flag("reverse")) {}
  Line(int64_t dim, bool reverse) : dim(dim), reverse(reverse) {}

  Line opposite() const { return {dim, !reverse}; }

  // Each element moves one step on, and the first step becomes 0.
  Tensor delayed(const Tensor& x) const {
    if (x.dim() == 0) return at::zeros_like(x);
    at::DimVector padding(2 * (x.dim() - dim), 0);
    padding[padding.size() - (reverse ? 1 : 2)] = 1;
    return at::constant_pad_nd(x, padding).narrow_symint(dim, reverse ? 1 : 0, x.sym_size(dim));
  }

  Tensor positions(const Tensor& like) const {
    const Tensor all = at::arange(like.dim() == 0 ? c10::SymInt(1) : like.sym_size(dim),
                                  like.options().dtype(at::kLong));
    return like.dim() == 0 ? all.squeeze(0) : lying_along(all, dim, like.dim());
  }

  Tensor is_first(const Tensor& like) const {
    return positions(like).eq(reverse && like.dim() > 0 ? like.sym_size(dim) - 1 : c10::SymInt(0));
  }

  Tensor recur(const Tensor& a, const Tensor& b, const OptionalTensor& initial = {}) const {
    return linear_recurrence(a, b, dim, initial, reverse);
  }
  Tensor adjoint(const Tensor& a, const Tensor& grad, const Tensor& scale) const {
    return recurrence_adjoint(a, grad, dim, scale, reverse);
  }
};

ByArgument cumsum_backward(const Record& call, const Results& grads) {
  const Line line(call, call.rank());
  // The wider of the two dtypes, so that the gradient is not rounded to a narrow result's.
  const at::ScalarType dtype = at::promoteTypes(grads[0].scalar_type(), call.inputs[0].dtype);
  return {{"self", without_skipped(call, dimwise::cumsum(grads[0], line.dim, dtype, !line.reverse,
                                                         call.flag("exclusive")))}};
}

Results cumsum_forward(const Record& call, const ByArgument& tangents) {
  const Line line(call, call.rank());
  const Tensor tangent = without_skipped(call, tangents["self"]);
  return {dimwise::cumsum(call.results[0].is_complex() ? tangent : real_part(tangent), line.dim,
                          call.results[0].scalar_type(), line.reverse, call.flag("exclusive"))};
}

struct Linearised {
  Tensor a, scale;
};

Linearised of_cumprod(const Record& call, const Line& line) {
  const Tensor x = elements_of(call, 1);
  return {x, dimwise::cumprod(x, line.dim, widest_dtype(x.scalar_type()), line.reverse, true)};
}

Linearised of_logcumsumexp(const Record& call, const Line& line) {
  const Results shares = invoke("_shares", {call["self"], line.dim, line.reverse});
  return {shares[1], shares[0]};
}

Linearised of_cumextreme(const Record& call, const Line& line) {
  const Tensor leads = call.results[1].eq(line.positions(call.results[1]));
  return {leads.logical_not(), leads};
}

template <Linearised Linearise(const Record&, const Line&)>
ByArgument scan_backward(const Record& call, const Results& grads) {
  const Line line(call, call.rank());
  const auto [a, scale] = Linearise(call, line);
  Tensor grad = grads[0].to(at::promoteTypes(grads[0].scalar_type(), call.inputs[0].dtype));
  if (call.flag("exclusive")) grad = line.opposite().delayed(grad);
  return {{"self", without_skipped(call, line.adjoint(a, grad, scale))}};
}

template <Linearised Linearise(const Record&, const Line&)>
Results scan_forward(const Record& call, const ByArgument& tangents) {
  const Line line(call, call.rank());
  const auto [a, scale] = Linearise(call, line);
  const Tensor given =
      call.results[0].is_complex() ? tangents["self"] : real_part(tangents["self"]);
  const Tensor tangent =
      line.recur(a, times_or_zero(wide(scale), wide(without_skipped(call, given))));
  return {call.flag("exclusive") ? line.delayed(tangent) : tangent};
}

// The two shares add up to 1, and are the logistic function of x[t] - y[t-1] and of its opposite.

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

// linear_recurrence.

// The unrounded h that each factor multiplies.
Tensor previous_states(const Record& call, const Line& line) {
  const Tensor b = terms_of_recurrence(call.tensor("a"), call.tensor("b"));
  if (!call.input("initial")) return line.delayed(line.recur(call.tensor("a"), wide(b)));
  const Tensor& initial = call.tensor("initial");
  return at::where(line.is_first(b), wide(as_one_step(initial, line.dim, b.dim())),
                   line.delayed(line.recur(call.tensor("a"), wide(b), initial)));
}

ByArgument recurrence_backward(const Record& call, const Results& grads) {
  const Tensor &a = call.tensor("a"), &grad = grads[0];
  const Line line(call, grad.dim());
  ByArgument gradients;
  // The gradient of what is broadcast is a sum, whose terms must not be rounded first.
  const auto grad_for = [&](const char* argument) {
    const at::SymDimVector& sizes = call.input(argument)->sizes;
    bool is_summed = std::ssize(sizes) < grad.dim();
    for (int64_t d = 0; d < grad.dim() && !is_summed; ++d)
      is_summed = TORCH_GUARD_OR_FALSE(sizes[d].sym_ne(grad.sym_size(d)));
    return is_summed ? wide(grad) : grad;
  };
  if (call.wants("b"))
    gradients.set("b", line.adjoint(a, grad_for("b"), at::ones({}, grad.options())));
  if (call.wants("a"))
    gradients.set("a", line.adjoint(a, grad_for("a"), previous_states(call, line)));
  if (call.wants("initial")) {
    const Tensor first = line.adjoint(a, wide(grad), at::where(line.is_first(grad), a, 0));
    gradients.set("initial",
                  dimwise::sum(first, line.dim, call.tensor("initial").dim() == grad.dim()));
  }
  return gradients;
}

Results recurrence_forward(const Record& call, const ByArgument& tangents) {
  const Tensor& b = call.tensor("b");
  const Line line(call, call.results[0].dim());
  Tensor terms = wide(call.wants("b") ? tangents["b"] : at::zeros_like(b));
  if (call.wants("a"))
    terms = terms + times_or_zero(wide(tangents["a"]), previous_states(call, line));
  return {line.recur(call.tensor("a"), terms,
                     call.wants("initial") ? OptionalTensor(tangents["initial"]) : std::nullopt)};
}

Results expand_adjoint(const Arguments& call) {
  const Tensor& b = call.tensor("b");
  const Line back = Line(call, b.dim()).opposite();
  const Tensor a = back.delayed(call.tensor("a").expand_symint(b.sym_sizes()));
  return {times_or_zero(back.recur(a, wide(b)), wide(call.tensor("scale")))};
}

}  // namespace

TORCH_LIBRARY_IMPL(dimwise, Autograd, library) {
  const std::vector<Formula::Saved> self{{"self"}};
  differentiate(library, {"cumsum"}, {cumsum_backward, cumsum_forward});
  differentiate(library, {"nancumsum"}, {cumsum_backward, cumsum_forward, self});
  differentiate(library, {"cumprod", "nancumprod"},
                {scan_backward<of_cumprod>, scan_forward<of_cumprod>, self});
  differentiate(library, {"logcumsumexp"},
                {scan_backward<of_logcumsumexp>, scan_forward<of_logcumsumexp>, self});
  differentiate(library, {"cummax", "cummin"},
                {scan_backward<of_cumextreme>, scan_forward<of_cumextreme>, {}, {1}});
  differentiate(library, {"_shares"}, {shares_backward, shares_forward, {}, {0, 1}});
  differentiate(library, {"linear_recurrence"},
                {recurrence_backward, recurrence_forward, {{"a"}, {"b", "a"}, {"initial"}}});
  expand_to_differentiate(library, {"_recurrence_adjoint"}, expand_adjoint);
}

}  // namespace dimwise
