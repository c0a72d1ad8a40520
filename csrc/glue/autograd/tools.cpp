// The tensor helpers that derivative formulas share. tools.h describes each.
#include "glue/autograd/tools.h"

#include <ATen/ExpandUtils.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/broadcast_tensors.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/ones_like.h>
#include <ATen/ops/real.h>
#include <ATen/ops/scalar_tensor.h>
#include <ATen/ops/where.h>
#include <ATen/ops/zeros.h>

#include "glue/autograd/stored.h"
#include "glue/call/weights.h"

namespace dimwise {

Tensor wide(const Tensor& tensor) { return tensor.to(widest_dtype(tensor.scalar_type())); }

Tensor real_part(const Tensor& tensor) { return tensor.is_complex() ? at::real(tensor) : tensor; }

Tensor plus(const Tensor& a, const Tensor& b) {
  return !a.defined() ? b : !b.defined() ? a : a + b;
}

Tensor replaced(const Tensor& tensor, const Tensor& mask, double value) {
  return at::where(mask, value, tensor);
}

// isfinite() cannot take a conjugated view under torch.func. So a complex x is tested through
// x - x, which is NaN exactly if a part of x is infinite or NaN.
Tensor is_not_finite(const Tensor& x) {
  return x.is_complex() ? x.sub(x).isnan() : x.isfinite().logical_not();
}

// The factors are replaced, and not the product, so that a finite factor beside a 0 keeps its part
// in the derivatives.
Tensor times_or_zero(const Tensor& a, const Tensor& b) {
  const auto finite_beside_zero = [](const Tensor& x, const Tensor& other) {
    return replaced(x, other.eq(0).logical_and(is_not_finite(x)), 0);
  };
  return finite_beside_zero(a, b) * finite_beside_zero(b, a);
}

Tensor wide_distances(const Tensor& starts, const Tensor& ends) {
  // The copy is forced so that sub_() cannot write to `ends` if that is wide already. A float64
  // holds integers of up to 32 bits exactly, so only 64-bit integers need more work.
  const at::ScalarType dtype = ends.scalar_type();
  Tensor rounded =
      ends.to(widest_dtype(dtype), /*non_blocking=*/false, /*copy=*/true).sub_(wide(starts));
  if (!is_integral(dtype) || ends.element_size() < 8) return rounded;
  // `rounded` subtracts integers that were rounded first, so it may lose a small difference between
  // large ones. The int64 difference is exact, but only modulo 2^64. `rounded` is close enough to
  // tell which multiple of 2^64 the int64 difference lost by wrapping.
  const Tensor wrapped = wide(ends.to(at::kLong) - starts.to(at::kLong));
  return wrapped + ((rounded - wrapped) * 0x1p-64).round() * 0x1p64;
}

OptionalDtype narrowing_dtype(const Arguments& call) {
  const OptionalDtype dtype = call.dtype();
  return dtype && promoted(call.self().scalar_type(), *dtype) != *dtype ? dtype : std::nullopt;
}

namespace {

// Casts x to the call's narrowing dtype, if it has one. as_stored() keeps a compiler from skipping
// the rounding to 16 bits.
Tensor cast(const Arguments& call, const Tensor& x) {
  const OptionalDtype dtype = narrowing_dtype(call);
  return dtype ? as_stored((at::isComplexType(*dtype) ? x : real_part(x)).to(*dtype)) : x;
}

}  // namespace

at::ScalarType narrowed_storage(const Arguments& call, at::ScalarType elements) {
  return elements == at::kHalf && call.dtype() == at::kBFloat16 ? at::kBFloat16 : elements;
}

Tensor as_narrowed(const Arguments& call, const Tensor& x) {
  if (!narrowing_dtype(call)) return x;
  const Tensor rounded = cast(call, x).to(narrowed_storage(call, x.scalar_type()));
  // A cast to a real dtype drops a NaN that is only in the imaginary part, so NaN elements are
  // restored.
  return call.skips_nan() && x.is_complex() ? at::where(x.isnan(), x, rounded) : rounded;
}

Tensor elements_of(const Arguments& call, double identity) {
  const Tensor& x = call.self();
  const bool skips = call.skips_nan() && !is_integral(x.scalar_type());
  return cast(call, skips ? replaced(x, x.isnan(), identity) : x);
}

Tensor without_skipped(const Arguments& call, const Tensor& tensor) {
  return call.skips_nan() ? replaced(tensor, call.self().isnan(), 0) : tensor;
}

Tensor positions_along(int64_t dim, const c10::SymInt& length, int64_t rank,
                       const at::TensorOptions& options) {
  const Tensor own = lying_along(at::arange(length, options.dtype(at::kLong)), dim, rank);
  return Part::current() ? own + Part::current()->origin[dim] : own;
}

c10::SymInt slice_length(at::SymIntArrayRef sizes, at::IntArrayRef dims) {
  const Part* const part = Part::current();
  c10::SymInt length = 1;
  for (const int64_t dim : dims) length *= part ? c10::SymInt(part->whole[dim]) : sizes[dim];
  return length;
}

Slices::Slices(const Record& call) : call_(call) {
  dims_ = dims_in(call.reduced_dims(call.rank()), call.rank());
}

Tensor Slices::spread(Tensor result) const {
  if (!result.defined() || result.dim() == call_.rank()) return result;
  for (const int64_t dim : dims_) result = result.unsqueeze(dim);
  return result;
}

Tensor Slices::gather(const Tensor& kept) const {
  return call_.flag("keepdim") ? kept : kept.squeeze(dims_);
}

Tensor Slices::total(const Tensor& terms) const {
  return dimwise::sum(with_rank(terms, call_.rank()), dims_, true,
                      widest_dtype(terms.scalar_type()));
}

// The adjoint op _numbers counts the elements that are not NaN, or sums their weights.
Tensor Slices::count(const at::TensorOptions& options) const {
  const Tensor& weights = call_.tensor("weights");
  if (call_.skips_nan()) return adjoint("_numbers", {call_.self_for_kernels, dims(), weights});
  if (weights.defined())
    return total(filling_slices(weights, call_.sizes(), call_.reduced_dims(call_.rank())));
  return at::scalar_tensor(slice_length(call_.sizes(), dims_), options.dtype(at::kDouble));
}

Results forward_by_transposing(const Record& given, const ByArgument& tangents) {
  Record call = given;
  // The partial derivatives are summed below, so backward must not round them to the input's dtype.
  call.unrounded = true;
  const Slices slices(call);
  Results found(call.results.size());
  for (size_t r = 0; r < found.size(); ++r) {
    if (std::ranges::count(call.formula->constant_results, r) > 0) continue;
    const Tensor& result = call.results[r];
    Results grads(found.size());
    grads[r] = at::ones_like(result, widest_dtype(result.scalar_type()));
    const ByArgument partials = call.formula->backward(call, grads);
    for (const Input& input : call.inputs) {
      // Backward gives the conjugate of a complex derivative, so conj() restores the derivative.
      const std::string& name = call.op().schema().arguments()[input.position].name();
      if (!input.is_wanted || !partials[name].defined()) continue;
      found[r] =
          plus(found[r], slices.total(times_or_zero(partials[name].conj(), wide(tangents[name]))));
    }
    if (found[r].defined()) found[r] = slices.gather(found[r]);
  }
  return found;
}

ByArgument gradients_of_pair(const Record& call, GradientOfSide gradient) {
  const Tensor &self = call.self_for_kernels, &other = call.tensor("other");
  ByArgument gradients;
  if (call.wants("self")) gradients.set("self", gradient(self, other, false));
  if (call.wants("other")) gradients.set("other", gradient(other, self, true));
  return gradients;
}

Tensor saved_or_shape(const Record& call, const char* argument, const Tensor& grad) {
  if (const Tensor& saved = call.tensor(argument); saved.defined()) return saved;
  const Input& input = *call.input(argument);
  return at::empty({}, grad.options().dtype(input.dtype)).expand_symint(input.sizes);
}

Tensor self_for_gradient(const Record& call) {
  return call.unrounded ? wide(call.self()) : call.self_for_kernels;
}

Tensor weights_for_gradient(const Record& call, ArgumentName name) {
  const Tensor weights = with_rank(call.tensor(name), call.rank());
  return call.unrounded ? weights.to(widest_dtype(call.inputs[0].dtype)).expand_symint(call.sizes())
                        : weights;
}

Tensor adjoint_of(const Arguments& call, const char* op, const NamedValues& given) {
  return adjoint(op, call.values_for(op, given));
}

Tensor adjoint(const char* op, Stack arguments) {
  const Part* const part = Part::current();
  // No kernel runs on an empty part, so its rank would miss the kernel's exchange of states. Every
  // rank therefore takes the expansion, whose reductions and scans all of them join.
  if (part && part->has_empty_parts) return expanded_adjoint(op, std::move(arguments));
  return invoke(op, std::move(arguments))[0];
}

Tensor expanded_adjoint(const char* op, Stack arguments) {
  const Operator& found = operator_of(find_op("dimwise", op));
  return found.traits.decomposition(
      Arguments(found, with_defaults(found.handle, std::move(arguments))))[0];
}

Tensor affine(const Tensor& self, const AffineMap& map) {
  const Tensor slope =
      map.slope.defined() ? map.slope : at::zeros({}, self.options().dtype(at::kDouble));
  return adjoint("_affine", {self, map.centre, map.residual, map.unit, slope, map.offset,
                             map.weights, map.skips_nan, map.factors});
}

Tensor joint_weights(const Tensor& weights, const Tensor& factors) {
  if (!factors.defined()) return weights;
  const Tensor spread = at::broadcast_tensors({weights, factors})[0];
  return adjoint("_multiple", {spread, wide(factors), widest_dtype(weights.scalar_type())});
}

int64_t joint_size(const Tensor& weights, const Tensor& factors) {
  return c10::multiply_integers(at::infer_size_dimvector(weights.sizes(), factors.sizes()));
}

}  // namespace dimwise
