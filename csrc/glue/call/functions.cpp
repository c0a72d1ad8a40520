// Implements each function of functions.h as a call through the dispatcher.
#include "glue/call/functions.h"

#include "glue/call/arguments.h"

namespace dimwise {
namespace {

TensorPair as_pair(Results results) { return {std::move(results[0]), std::move(results[1])}; }

}  // namespace

Tensor var(const Tensor& self, Dims dim, const OptionalScalar& correction, bool keepdim) {
  return invoke("var", {self, dim, correction, keepdim})[0];
}

Tensor std_dev(const Tensor& self, Dims dim, const OptionalScalar& correction, bool keepdim) {
  return invoke("std", {self, dim, correction, keepdim})[0];
}

TensorPair var_mean(const Tensor& self, Dims dim, const OptionalScalar& correction, bool keepdim) {
  return as_pair(invoke("var_mean", {self, dim, correction, keepdim}));
}

TensorPair std_mean(const Tensor& self, Dims dim, const OptionalScalar& correction, bool keepdim) {
  return as_pair(invoke("std_mean", {self, dim, correction, keepdim}));
}

Tensor sum(const Tensor& self, Dims dim, bool keepdim, OptionalDtype dtype,
           const OptionalTensor& weights) {
  return invoke("sum", {self, dim, keepdim, dtype, weights})[0];
}

Tensor prod(const Tensor& self, Dims dim, bool keepdim, OptionalDtype dtype) {
  return invoke("prod", {self, dim, keepdim, dtype})[0];
}

Tensor amax(const Tensor& self, Dims dim, bool keepdim) {
  return invoke("amax", {self, dim, keepdim})[0];
}

Tensor amin(const Tensor& self, Dims dim, bool keepdim) {
  return invoke("amin", {self, dim, keepdim})[0];
}

Tensor cumsum(const Tensor& self, int64_t dim, OptionalDtype dtype, bool reverse, bool exclusive) {
  return invoke("cumsum", {self, dim, dtype, reverse, exclusive})[0];
}

Tensor cumprod(const Tensor& self, int64_t dim, OptionalDtype dtype, bool reverse, bool exclusive) {
  return invoke("cumprod", {self, dim, dtype, reverse, exclusive})[0];
}

TensorPair cummax(const Tensor& self, int64_t dim, bool reverse) {
  return as_pair(invoke("cummax", {self, dim, reverse}));
}

TensorPair cummin(const Tensor& self, int64_t dim, bool reverse) {
  return as_pair(invoke("cummin", {self, dim, reverse}));
}

Tensor logcumsumexp(const Tensor& self, int64_t dim, bool reverse, bool exclusive) {
  return invoke("logcumsumexp", {self, dim, reverse, exclusive})[0];
}

Tensor linear_recurrence(const Tensor& a, const Tensor& b, int64_t dim,
                         const OptionalTensor& initial, bool reverse) {
  return invoke("linear_recurrence", {a, b, dim, initial, reverse})[0];
}

Tensor diff(const Tensor& self, int64_t n, int64_t dim, const OptionalTensor& prepend,
            const OptionalTensor& append) {
  return invoke("diff", {self, n, dim, prepend, append})[0];
}

Tensor gradient_along(const Tensor& self, int64_t dim, const OptionalTensor& coordinates,
                      const at::Scalar& spacing, int64_t edge_order, bool periodic) {
  return invoke("_gradient_along", {self, dim, coordinates, spacing, edge_order, periodic})[0];
}

}  // namespace dimwise
