// What the formulas share. They are made of ops that can be differentiated and traced in turn: none
// reads a value on the host, writes in place, or branches on a size.
#pragma once

#include <ATen/TensorOperators.h>

#include "glue/autograd/autograd.h"
#include "glue/autograd/part.h"
#include "glue/call/functions.h"

namespace dimwise {

// In float64 or complex128.
Tensor wide(const Tensor& tensor);
Tensor real_part(const Tensor& tensor);
// Either may be undefined, for zero.
Tensor plus(const Tensor& a, const Tensor& b);
// Infinite or NaN.
Tensor is_wild(const Tensor& x);
// a b, but 0 where one is 0 and the other is not finite. Its derivatives are those of a b.
Tensor times_or_zero(const Tensor& a, const Tensor& b);
// With `value` in the place of what `mask` marks.
Tensor replaced(const Tensor& tensor, const Tensor& mask, double value);

// ends - starts in float64 or complex128. Integers are subtracted before they are rounded, and
// never wrap.
Tensor wide_distances(const Tensor& starts, const Tensor& ends);

// `dtype=`, if it loses digits of self.
OptionalDtype narrowing_dtype(const Arguments& call);
// Elements of self in their own dtype, but with the values that such a dtype leaves them.
Tensor as_narrowed(const Arguments& call, const Tensor& x);
// self as the op computed with it: after `dtype=`, and with `identity` for a NaN that was skipped.
Tensor elements_of(const Arguments& call, double identity);
// A gradient or tangent of self, without the elements that were skipped.
Tensor without_skipped(const Arguments& call, const Tensor& tensor);

// The index along `dim` of each of `length` steps, as a view of that rank. In a part, they are the
// indices in the whole tensor.
Tensor positions_along(int64_t dim, const c10::SymInt& length, int64_t rank,
                       const at::TensorOptions& options);

// Those of self that a reduction runs along.
inline at::DimVector dims_of(const Arguments& call) {
  return dims_in(call.reduced_dims(call.self().dim()), call.self().dim());
}

// The elements of a whole slice of a tensor of these sizes, in all of its parts.
c10::SymInt slice_length(at::SymIntArrayRef sizes, at::IntArrayRef dims);

// The slices of a reduction.
class Slices {
 public:
  explicit Slices(const Record& call);

  at::IntArrayRef dims() const { return dims_; }
  // A tensor of the result's shape, as one that broadcasts to the input. Undefined stays so.
  Tensor spread(Tensor result) const;
  // The way back, for a tensor of the input's rank.
  Tensor gather(const Tensor& kept) const;
  // Sums, in float64, that broadcast to the input.
  Tensor total(const Tensor& terms) const;
  // How many elements each slice has, in float64: by weight, and without those that were skipped.
  Tensor count(const at::TensorOptions& options) const;

 private:
  const Record& call_;
  at::DimVector dims_;
};

// Each result of a reduction depends on one slice, so the gradient for a result of 1 holds all of
// its partial derivatives. This turns a backward formula into the forward one.
Results transposed(decltype(Formula::backward) backward, const Record& call,
                   const ByArgument& tangents);

template <auto Backward>
Results forward_by_transposing(const Record& call, const ByArgument& tangents) {
  return transposed(Backward, call, tangents);
}

// self as one of dimwise's kernels should read it: in float64 if the gradient is wanted unrounded.
Tensor self_for_gradient(const Record& call);
// The weights as their gradient is wanted: unrounded, that is one for each element, and
// complex if self is.
Tensor weights_for_gradient(const Record& call, ArgumentName name = "weights");

// Calls an adjoint op, or its expansion if a part is empty. An undefined tensor stands for None.
Tensor adjoint(const char* op, Stack arguments);
// The same, but always by the op's expansion.
Tensor expanded_adjoint(const char* op, Stack arguments);

// (self - centre - residual) / unit * slope + offset, times the weights and their factors. Any may
// be undefined.
struct AffineMap {
  Tensor centre{}, residual{}, unit{}, slope{}, offset{}, weights{};
  bool skips_nan = false;
  Tensor factors{};
};
Tensor affine(const Tensor& self, const AffineMap& map);
// times_or_zero() of weights and their factors, in float64 and in one pass. With no factors, the
// weights as they are.
Tensor joint_weights(const Tensor& weights, const Tensor& factors);
// The elements that it has.
int64_t joint_size(const Tensor& weights, const Tensor& factors);

}  // namespace dimwise
