#include "glue/autograd/tools.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/ones_like.h>
#include <ATen/ops/real.h>
#include <ATen/ops/scalar_tensor.h>
#include <ATen/ops/where.h>
#include <ATen/ops/zeros.h>

#include "glue/autograd/stored.h"

namespace dimwise {
namespace {

c10::IValue or_none(const Tensor& tensor) {
  return tensor.defined() ? c10::IValue(tensor) : c10::IValue();
}

}  // namespace

Tensor wide(const Tensor& tensor) { return tensor.to(widest_dtype(tensor.scalar_type())); }

Tensor real_part(const Tensor& tensor) { return tensor.is_complex() ? at::real(tensor) : tensor; }

Tensor plus(const Tensor& a, const Tensor& b) {
  return !a.defined() ? b : !b.defined() ? a : a + b;
}

Tensor replaced(const Tensor& tensor, const Tensor& mask, double value) {
  return at::where(mask, value, tensor);
}

Tensor times_or_zero(const Tensor& a, const Tensor& b) {
  const auto tamed = [](const Tensor& x, const Tensor& other) {
    return replaced(x, other.eq(0).logical_and(x.isfinite().logical_not()), 0);
  };
  return tamed(a, b) * tamed(b, a);
}

Tensor elements_of(const Record& call, double identity) {
  Tensor x = call.self();
  if (call.skips_nan() && !is_integral(x.scalar_type())) x = replaced(x, x.isnan(), identity);
  const OptionalDtype dtype = call.dtype();
  if (!dtype || promoted(x.scalar_type(), *dtype) == *dtype) return x;
  return as_stored((at::isComplexType(*dtype) ? x : real_part(x)).to(*dtype));
}

Tensor without_skipped(const Record& call, const Tensor& tensor) {
  return call.skips_nan() ? replaced(tensor, call.self().isnan(), 0) : tensor;
}

Tensor weights_of(const Record& call) {
  Tensor weights = with_rank(call.tensor("weights"), call.rank());
  if (!call.skips_nan()) return weights;
  // torch 2.11 has no `where` for these.
  if (is_wide_unsigned(weights.scalar_type())) weights = weights.to(at::kDouble);
  return at::where(call.self().isnan(), at::zeros({}, weights.options()), weights);
}

Tensor positions_along(int64_t dim, const c10::SymInt& length, int64_t rank,
                       const at::TensorOptions& options) {
  const Tensor own = lying_along(at::arange(length, options.dtype(at::kLong)), dim, rank);
  return Part::current() ? own + Part::current()->origin[dim] : own;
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

Tensor Slices::count(const at::TensorOptions& options) const {
  if (call_.input("weights")) return total(weights_of(call_).expand_symint(call_.sizes()));
  const Part* const part = Part::current();
  c10::SymInt length = 1;
  for (const int64_t dim : dims_)
    length *= part ? c10::SymInt(part->whole[dim]) : call_.sizes()[dim];
  const Tensor all = at::scalar_tensor(length, options.dtype(at::kDouble));
  return call_.skips_nan() ? all - total(call_.self().isnan()) : all;
}

Results transposed(decltype(Formula::backward) backward, const Record& given,
                   const ByArgument& tangents) {
  Record call = given;
  call.unrounded = true;
  const Slices slices(call);
  Results found(call.results.size());
  for (size_t r = 0; r < found.size(); ++r) {
    const Tensor& result = call.results[r];
    Results grads(found.size());
    grads[r] = at::ones_like(result, widest_dtype(result.scalar_type()));
    const ByArgument partials = backward(call, grads);
    for (const Input& input : call.inputs) {
      const std::string& name = call.op().schema().arguments()[input.position].name();
      if (!input.is_wanted || !partials[name].defined()) continue;
      found[r] =
          plus(found[r], slices.total(times_or_zero(partials[name].conj(), wide(tangents[name]))));
    }
    if (found[r].defined()) found[r] = slices.gather(found[r]);
  }
  return found;
}

Tensor rounded(const Record& call, const Tensor& gradient) {
  const at::ScalarType dtype = call.inputs[0].dtype;
  if (call.unrounded) return gradient;
  return (at::isComplexType(dtype) ? gradient : real_part(gradient)).to(dtype);
}

Tensor self_for_gradient(const Record& call) {
  return call.unrounded ? wide(call.self()) : call.self_for_kernels;
}

Tensor affine(const Tensor& self, const Tensor& centre, const Tensor& residual, const Tensor& unit,
              const Tensor& slope, const Tensor& offset) {
  return invoke("_affine", {self, or_none(centre), or_none(residual), or_none(unit), slope,
                            or_none(offset)})[0];
}

}  // namespace dimwise
