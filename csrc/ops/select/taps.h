// A quantile is linear in the two elements that it lies between, which are called its taps. From
// their indices and weight this gives the quantile's tangent, blended(). The op _tapped is its
// transpose, and all derivatives by the input are made of these two.
#pragma once

#include <ATen/ops/zeros.h>

#include "glue/autograd/tools.h"

namespace dimwise::selection {

// Each tensor has the input's shape, except along `dim`, where the indices count. Both indices are
// -1 for a result that comes from no element.
struct Taps {
  Tensor low, high, weight;
  int64_t dim;

  // The elements at `indices`, in float64, or 0 for an index of -1.
  Tensor picked(const Tensor& x, const Tensor& indices) const {
    if (TORCH_GUARD_OR_FALSE(x.sym_size(dim).sym_eq(0)))
      return at::zeros_symint(indices.sym_sizes(), weight.options());
    return replaced(wide(x.gather(dim, indices.clamp_min(0))), indices.lt(0), 0);
  }

  // Weighs a value for each of the two taps. If they are the same element, the lower gets all the
  // weight.
  TensorPair shares(const Tensor& of_low, const Tensor& of_high) const {
    const Tensor is_one = low.eq(high);
    return {replaced(wide(of_low), low.lt(0), 0) * replaced(1 - weight, is_one, 1),
            replaced(wide(of_high), is_one, 0) * weight};
  }

  // The higher element less the lower.
  Tensor rise(const Tensor& x) const {
    return replaced(picked(x, high) - picked(x, low), low.eq(high), 0);
  }

  Tensor blended(const Tensor& x) const {
    const auto [lower, higher] = shares(picked(x, low), picked(x, high));
    return lower + higher;
  }
};

}  // namespace dimwise::selection
