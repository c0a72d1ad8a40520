// Tensor helpers that the derivative formulas share. They are made of ops that can be
// differentiated and traced in turn: none reads a value on the host, writes to an argument, or
// branches on a size.
#pragma once

#include <ATen/TensorOperators.h>

#include "glue/autograd/autograd.h"
#include "glue/autograd/part.h"
#include "glue/call/functions.h"

namespace dimwise {

// Converts to float64 or complex128.
Tensor wide(const Tensor& tensor);
Tensor real_part(const Tensor& tensor);
// Returns a + b, where an undefined tensor stands for zero.
Tensor plus(const Tensor& a, const Tensor& b);
Tensor is_not_finite(const Tensor& x);
// isfinite() would need an ONNX op that takes no float64.
inline Tensor is_finite(const Tensor& x) { return x.abs() < HUGE_VAL; }
// Returns a b, except that 0 times an infinity or NaN is 0. Its derivatives are those of a b.
Tensor times_or_zero(const Tensor& a, const Tensor& b);
// Returns `tensor` with `value` wherever `mask` is true.
Tensor replaced(const Tensor& tensor, const Tensor& mask, double value);

// Returns ends - starts in float64 or complex128. Integers are subtracted before they are rounded,
// and never wrap.
Tensor wide_distances(const Tensor& starts, const Tensor& ends);

// Returns the call's `dtype=` if a cast of self to it would lose information, and otherwise
// nothing.
OptionalDtype narrowing_dtype(const Arguments& call);
// Returns a dtype of the same size as `elements` that holds them once they are narrowed. It is
// their own, except for float16 narrowed to bfloat16, where the largest round up beyond float16's
// range.
at::ScalarType narrowed_storage(const Arguments& call, at::ScalarType elements);
// Rounds x, which holds elements of self, to the narrowing dtype, and gives it in
// narrowed_storage().
Tensor as_narrowed(const Arguments& call, const Tensor& x);
// Returns self as the op saw it: with `identity` for each skipped NaN, and cast to a narrowing
// `dtype=`.
Tensor elements_of(const Arguments& call, double identity);
// Sets a gradient or tangent of self to 0 at the elements that the op skipped.
Tensor without_skipped(const Arguments& call, const Tensor& tensor);

// Returns the indices of `length` steps along `dim`, as a view of the given rank. In a part of a
// distributed tensor, they are the indices in the whole tensor.
Tensor positions_along(int64_t dim, const c10::SymInt& length, int64_t rank,
                       const at::TensorOptions& options);

// Returns the dims of self that a reduction runs along.
inline at::DimVector dims_of(const Arguments& call) {
  return dims_in(call.reduced_dims(call.self().dim()), call.self().dim());
}

// Returns the number of elements in a slice of a tensor of these sizes, counting all of its parts.
c10::SymInt slice_length(at::SymIntArrayRef sizes, at::IntArrayRef dims);

// Converts between the shapes of a reduction's input and of its results.
class Slices {
 public:
  explicit Slices(const Record& call);

  at::IntArrayRef dims() const { return dims_; }
  // Restores the reduced dims of a tensor of the result's shape, so that it broadcasts to the
  // input. An undefined tensor is returned as it is.
  Tensor spread(Tensor result) const;
  // The inverse of spread(): drops the reduced dims, unless the call has keepdim.
  Tensor gather(const Tensor& kept) const;
  // Sums each slice of `terms` in float64 or complex128, and keeps the reduced dims.
  Tensor total(const Tensor& terms) const;
  // Returns each slice's count of elements, or its sum of weights, in float64. Skipped elements do
  // not count.
  Tensor count(const at::TensorOptions& options) const;

 private:
  const Record& call_;
  at::DimVector dims_;
};

// Derives a reduction's forward formula from its backward one. Each result depends on only one
// slice, so an incoming gradient of all ones yields every partial derivative. The tangent is the
// sum over each slice of those partial derivatives times the input's tangent.
Results forward_by_transposing(const Record& call, const ByArgument& tangents);

// Gives the gradient of the input `own`, which is self unless `is_other`.
using GradientOfSide =
    c10::function_ref<Tensor(const Tensor& own, const Tensor& partner, bool is_other)>;

// Returns the wanted gradients of an op that takes self, and may take `other`.
ByArgument gradients_of_pair(const Record& call, GradientOfSide gradient);

// Returns a tensor argument for an adjoint op. If it was not saved, only its shape and dtype
// matter, and a tensor without values stands in for it, on the device of `grad`.
Tensor saved_or_shape(const Record& call, const char* argument, const Tensor& grad);

// Returns self for an adjoint op, in float64 if the gradient is wanted unrounded.
Tensor self_for_gradient(const Record& call);
// Returns the weights in the shape and dtype that their gradient should have. An unrounded gradient
// has a value for each element of self, and is complex if self is.
Tensor weights_for_gradient(const Record& call, ArgumentName name = "weights");

// Calls an adjoint op, or its expansion if a part is empty. An undefined tensor stands for None.
Tensor adjoint(const char* op, Stack arguments);
// Like adjoint(), with the arguments of Arguments::values_for().
Tensor adjoint_of(const Arguments& call, const char* op, const NamedValues& given);

// Like adjoint(), but always calls the op's expansion.
Tensor expanded_adjoint(const char* op, Stack arguments);

// affine() returns ((self - centre - residual) / unit * slope + offset) * weights * factors. Any of
// these tensors may be undefined. An undefined slope counts as 0, and the others are then left out.
struct AffineMap {
  Tensor centre{}, residual{}, unit{}, slope{}, offset{}, weights{};
  bool skips_nan = false;
  Tensor factors{};
};
Tensor affine(const Tensor& self, const AffineMap& map);
// Returns times_or_zero(weights, factors) in float64, in one pass. If `factors` is undefined, it
// returns the weights as they are.
Tensor joint_weights(const Tensor& weights, const Tensor& factors);
// Returns the number of elements that joint_weights() would have.
int64_t joint_size(const Tensor& weights, const Tensor& factors);

}  // namespace dimwise
