// dimwise's functional ops for C++, called through the dispatcher: dimwise::cumsum(x, 0).
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <tuple>

namespace dimwise {

using at::Tensor;
using OptionalTensor = std::optional<Tensor>;
using OptionalScalar = std::optional<at::Scalar>;
using OptionalDtype = std::optional<at::ScalarType>;
using TensorPair = std::tuple<Tensor, Tensor>;
using Dims = at::OptionalIntArrayRef;

Tensor var(const Tensor& self, Dims dim = {}, const OptionalScalar& correction = {},
           bool keepdim = false);
Tensor std_dev(const Tensor& self, Dims dim = {}, const OptionalScalar& correction = {},
               bool keepdim = false);
TensorPair var_mean(const Tensor& self, Dims dim = {}, const OptionalScalar& correction = {},
                    bool keepdim = false);
TensorPair std_mean(const Tensor& self, Dims dim = {}, const OptionalScalar& correction = {},
                    bool keepdim = false);

Tensor sum(const Tensor& self, Dims dim = {}, bool keepdim = false, OptionalDtype dtype = {},
           const OptionalTensor& weights = {});
Tensor prod(const Tensor& self, Dims dim = {}, bool keepdim = false, OptionalDtype dtype = {});
Tensor amax(const Tensor& self, Dims dim = {}, bool keepdim = false);
Tensor amin(const Tensor& self, Dims dim = {}, bool keepdim = false);

Tensor cumsum(const Tensor& self, int64_t dim, OptionalDtype dtype = {}, bool reverse = false,
              bool exclusive = false);
Tensor cumprod(const Tensor& self, int64_t dim, OptionalDtype dtype = {}, bool reverse = false,
               bool exclusive = false);
TensorPair cummax(const Tensor& self, int64_t dim, bool reverse = false);
TensorPair cummin(const Tensor& self, int64_t dim, bool reverse = false);
Tensor logcumsumexp(const Tensor& self, int64_t dim, bool reverse = false, bool exclusive = false);
Tensor linear_recurrence(const Tensor& a, const Tensor& b, int64_t dim,
                         const OptionalTensor& initial = {}, bool reverse = false);

Tensor diff(const Tensor& self, int64_t n = 1, int64_t dim = -1, const OptionalTensor& prepend = {},
            const OptionalTensor& append = {});
// One result of `gradient`.
Tensor gradient_along(const Tensor& self, int64_t dim, const OptionalTensor& coordinates,
                      const at::Scalar& spacing, int64_t edge_order, bool periodic = false);

}  // namespace dimwise
