// Derivatives of the reductions other than variances.
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/ones_like.h>
#include <ATen/ops/where.h>
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>

#include "derivatives/tools.h"

namespace dimwise {
namespace {

// Rounds a gradient that has a value for each slice, before it is spread over the input.
Tensor rounded(const Record& call, const Tensor& gradient) {
  const at::ScalarType dtype = call.inputs[0].dtype;
  if (call.unrounded) return gradient;
  return (at::isComplexType(dtype) ? gradient : real_part(gradient)).to(dtype);
}

// Sums and means.

template <bool Averages>
ByArgument sum_backward(const Record& call, const Results& grads) {
  const Slices slices(call);
  Tensor grad = slices.spread(grads[0]), count;
  if (Averages) count = slices.count(grad.options());
  if (!call.input("weights")) {
    grad = rounded(call, Averages ? wide(grad) / count : grad);
    return {{"self", without_skipped(call, grad.expand_symint(call.sizes()))}};
  }

  const Tensor& weights = call.tensor("weights");
  grad = Averages ? times_or_zero(wide(grad), count.reciprocal()) : wide(grad);
  ByArgument gradients;
  if (call.wants("self"))
    gradients.set("self", times_or_zero(grad, wide(weights)).expand_symint(call.sizes()));
  if (call.wants("weights")) {
    const Tensor given = wide(elements_of(call, 0));
    const Tensor is_ignored = weights.eq(0).logical_and(given.isfinite().logical_not());
    Tensor x = replaced(given, is_ignored, 0);
    if (Averages) {  // the mean, and then what its rounding lost
      for (int pass = 0; pass < 2; ++pass)
        x = x - dimwise::sum(x, slices.dims(), true, {}, weights) / count;
    }
    gradients.set("weights", replaced(times_or_zero(x.conj(), grad), is_ignored, 0));
  }
  return gradients;
}

template <bool Averages>
Results sum_forward(const Record& call, const ByArgument& tangents) {
  if (call.skips_nan() || call.input("weights"))
    return transposed(sum_backward<Averages>, call, tangents);
  const Tensor tangent =
      call.results[0].is_complex() ? tangents["self"] : real_part(tangents["self"]);
  return invoke(call.name(), {tangent, call["dim"], call["keepdim"], call["dtype"]});
}

// Products.

// grad times the product of the other elements, with no division: the last result of a cumprod.
Tensor times_others(const Tensor& x, at::IntArrayRef dims, const Tensor& grad) {
  if (dims.empty()) return grad;
  const int64_t dim = dims[0];
  const at::ScalarType dtype = widest_dtype(x.scalar_type());
  const Tensor of_line =
      dims.size() == 1 ? grad
                       : times_others(dimwise::prod(x, dim, true, dtype), dims.slice(1), grad);
  at::SymDimVector padding(2 * (x.dim() - dim), 0);
  padding[padding.size() - 2] = x.sym_size(dim) - 1;
  return recurrence_adjoint(x, at::constant_pad_nd_symint(of_line, padding), dim,
                            dimwise::cumprod(x, dim, dtype, false, true), false);
}

ByArgument prod_backward(const Record& call, const Results& grads) {
  const Slices slices(call);
  const Tensor x = elements_of(call, 1), grad = wide(slices.spread(grads[0]));
  // Partial products can leave even float64's range. Where the whole is inside it, dividing is
  // safe.
  const Tensor whole = dimwise::prod(x, slices.dims(), true, widest_dtype(x.scalar_type())),
               size = whole.abs();
  const Tensor is_extreme = size.ge(0x1p-1022).logical_and(size.le(0x1p1023)).logical_not();
  const Tensor divided = (replaced(whole, is_extreme, 0) / replaced(wide(x), is_extreme, 1)).conj();
  const Tensor scanned =
      times_others(replaced(x, is_extreme.logical_not(), 1), slices.dims(), grad);
  return {{"self",
           without_skipped(call, at::where(is_extreme, scanned, times_or_zero(divided, grad)))}};
}

// Extremes.

// As in torch, elements that tie share the gradient.
Tensor shared_by(const Record& call, const Slices& slices, const Tensor& wins, const Tensor& grad) {
  return at::where(wins, rounded(call, wide(grad) / slices.total(wins).clamp_min(1)), 0);
}

ByArgument extremes_backward(const Record& call, const Results& grads) {
  const Slices slices(call);
  Tensor gradient;
  for (size_t i = 0; i < grads.size(); ++i) {
    if (!grads[i].defined()) continue;
    Tensor wins = call.self().eq(slices.spread(call.results[i]));
    if (!call.skips_nan()) wins = wins.logical_or(call.self().isnan());
    gradient = plus(gradient, shared_by(call, slices, wins, slices.spread(grads[i])));
  }
  return {{"self", gradient}};
}

// The input with the reduced dims last and flattened, which is what an index counts along.
struct Flattened {
  at::DimVector order, inverse;
  at::SymDimVector permuted, flat, one_each;

  explicit Flattened(const Record& call) : inverse(call.rank()) {
    const at::DimVector reduced = Slices(call).dims();
    for (int64_t d = 0; d < call.rank(); ++d) {
      if (std::ranges::count(reduced, d) > 0) continue;
      order.push_back(d);
      flat.push_back(call.sizes()[d]);
    }
    one_each = flat;
    one_each.emplace_back(1);
    flat.emplace_back(1);
    for (const int64_t d : reduced) flat.back() *= call.sizes()[d];
    order.append(reduced);
    for (int64_t i = 0; i < call.rank(); ++i) {
      permuted.push_back(call.sizes()[order[i]]);
      inverse[order[i]] = i;
    }
  }
};

ByArgument indexed_backward(const Record& call, const Results& grads) {
  const Flattened view(call);
  const Tensor placed = at::zeros_symint(view.flat, grads[0].options())
                            .scatter(-1, call.results[1].reshape_symint(view.one_each),
                                     grads[0].reshape_symint(view.one_each));
  return {{"self", placed.reshape_symint(view.permuted).permute(view.inverse)}};
}

Results indexed_forward(const Record& call, const ByArgument& tangents) {
  const Flattened view(call);
  const Tensor flat = tangents["self"].permute(view.order).reshape_symint(view.flat);
  const Tensor& indices = call.results[1];
  return {
      flat.gather(-1, indices.reshape_symint(view.one_each)).reshape_symint(indices.sym_sizes())};
}

// Norms.

Tensor unrounded_norm(const Arguments& call, bool keepdim) {
  return invoke("_norm", {call["self"], call.order(), call["dim"], keepdim, call["dtype"]})[0];
}

Results as_unrounded_norm(const Arguments& call) {
  return {unrounded_norm(call, call.flag("keepdim"))};
}

// `norm` and `grad` broadcast to the input. Zeros, and a norm of 0, get 0 as in torch.
Tensor norm_gradient(const Record& call, const Slices& slices, const Tensor& norm,
                     const Tensor& grad) {
  const double order = call.order();
  const Tensor x = self_for_gradient(call);
  if (order == 0) return at::zeros_like(x);
  if (order == 1 && !x.is_complex()) return x.sgn() * rounded(call, grad);
  const Tensor vanishes = norm.eq(0), unit = replaced(norm, vanishes, 1);
  if (order == 2) return affine(x, {}, {}, unit, replaced(grad, vanishes, 0));

  const Tensor size = wide(x).abs();
  if (std::isinf(order)) {
    const Tensor wins =
        size.eq((order > 0 ? amax : amin)(size, slices.dims(), true)).logical_or(size.isnan());
    return times_or_zero(wide(x).sgn(), at::where(wins, grad / slices.total(wins), 0));
  }
  const Tensor is_flat = size.eq(0).logical_or(vanishes);
  const Tensor slope = wide(x).sgn() * (replaced(size, is_flat, 1) / unit).pow(order - 1);
  return times_or_zero(replaced(slope, is_flat, 0), grad);
}

ByArgument norm_backward(const Record& call, const Results& grads) {
  const Slices slices(call);
  return {{"self",
           norm_gradient(call, slices, slices.spread(call.results[0]), slices.spread(grads[0]))}};
}

// y = x / divisor, where the divisor follows the norm unless eps has taken over.
struct Normalized {
  Tensor norm, divisor, is_clamped;

  explicit Normalized(const Record& call) : norm(unrounded_norm(call, true)) {
    divisor = norm.clamp_min(call.real("eps", 0));
    is_clamped = norm.lt(call.real("eps", 0));
  }
};

ByArgument normalize_backward(const Record& call, const Results& grads) {
  const Slices slices(call);
  const auto [norm, divisor, is_clamped] = Normalized(call);
  const Tensor &x = call.self(), &grad = grads[0];
  const Tensor overlap = x.is_complex()
                             ? real_part(slices.total(times_or_zero(wide(x).conj(), wide(grad))))
                             : dimwise::sum(x, slices.dims(), true, at::kDouble, grad);
  // A slice that has no effect on the loss gets 0, even if its norm is NaN.
  const Tensor unit = replaced(divisor, overlap.eq(0).logical_and(divisor.isnan()), 1);
  const Tensor pull = replaced(-overlap / unit / unit, is_clamped, 0);
  return {{"self", affine(grad, {}, {}, unit, at::ones_like(unit)) +
                       norm_gradient(call, slices, norm, pull)}};
}

Results normalize_forward(const Record& given, const ByArgument& tangents) {
  Record call = given;
  call.unrounded = true;
  const Slices slices(call);
  const auto [norm, divisor, is_clamped] = Normalized(call);
  const Tensor tangent = wide(tangents["self"]);
  const Tensor partials =
      norm_gradient(call, slices, norm, is_clamped.logical_not().to(at::kDouble));
  const Tensor growth = real_part(slices.total(partials.conj() * tangent));
  return {(tangent - wide(call.self()) / divisor * growth) / divisor};
}

// logsumexp.

Results as_unrounded_logsumexp(const Arguments& call) {
  return invoke("_logsumexp", call.values().vec());
}

// The lead counts as a constant, so the excess over it has the derivative of the result.
ByArgument logsumexp_backward(const Record& call, const Results& grads) {
  const Tensor grad = plus(grads[0], grads[2]);
  if (!grad.defined()) return {};
  const Slices slices(call);
  return {{"self",
           invoke("_softmax", {self_for_gradient(call).conj(), slices.spread(call.results[1]),
                               slices.spread(call.results[2]).conj(), slices.spread(grad)})[0]}};
}

Results expand_softmax(const Arguments& call) {
  const Tensor x = wide(call.self()), real = real_part(x);
  const Tensor& lead = call.tensor("lead");
  const Tensor is_absent = real.eq(-INFINITY),
               is_infinite = real.eq(lead).logical_and(lead.isinf());
  const Tensor gap = replaced(x - lead, is_infinite, 0) - call.tensor("excess");
  return {times_or_zero(replaced(replaced(gap, is_absent, 0).exp(), is_absent, 0),
                        call.tensor("slope"))};
}

}  // namespace

TORCH_LIBRARY_IMPL(dimwise, Autograd, library) {
  differentiate(library,
                {"count_nonzero", "any", "all", "argmax", "argmin", "nanargmax", "nanargmin"}, {});

  const std::vector<Formula::Saved> weighted{{"self", "weights"}, {"weights"}}, self{{"self"}};
  differentiate(library, {"sum"}, {sum_backward<false>, sum_forward<false>, weighted});
  differentiate(library, {"mean"}, {sum_backward<true>, sum_forward<true>, weighted});
  differentiate(library, {"nansum"}, {sum_backward<false>, sum_forward<false>, self});
  differentiate(library, {"nanmean"}, {sum_backward<true>, sum_forward<true>, self});
  differentiate(library, {"prod", "nanprod"},
                {prod_backward, forward_by_transposing<prod_backward>, self});

  const auto extremes_forward = forward_by_transposing<extremes_backward>;
  differentiate(library, {"amax", "amin", "nanmax", "nanmin"},
                {extremes_backward, extremes_forward, self, {0}});
  differentiate(library, {"aminmax"}, {extremes_backward, extremes_forward, self, {0, 1}});
  differentiate(library, {"max.dim", "min.dim"}, {indexed_backward, indexed_forward, {}, {1}});

  expand_to_differentiate(library, {"vector_norm", "norm"}, as_unrounded_norm);
  differentiate(library, {"_norm"},
                {norm_backward, forward_by_transposing<norm_backward>, self, {0}});
  differentiate(library, {"normalize"}, {normalize_backward, normalize_forward, self});

  expand_to_differentiate(library, {"logsumexp"}, as_unrounded_logsumexp);
  differentiate(library, {"_logsumexp"},
                {.backward = logsumexp_backward,
                 .forward = forward_by_transposing<logsumexp_backward>,
                 .saves = self,
                 .saves_results = {1, 2},
                 .constant_results = {1}});
  expand_to_differentiate(library, {"_softmax"}, expand_softmax);
}

}  // namespace dimwise
