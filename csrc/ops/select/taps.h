// A quantile is linear in the two elements that it taps. All its derivatives by the input are made
// of two maps, each the other's transpose: blended(), and the op _tapped.
#pragma once

#include <ATen/ops/where.h>
#include <ATen/ops/zeros.h>

#include "glue/autograd/tools.h"

namespace dimwise::selection {

// Each has the input's shape, but for one dim, along which the indices count. Both are -1 where a
// result is of no element.
struct Taps {
  Tensor low, high, weight;
  int64_t dim;

  // In float64.
  Tensor picked(const Tensor& x, const Tensor& indices) const {
    if (TORCH_GUARD_OR_FALSE(x.sym_size(dim).sym_eq(0)))
      return at::zeros_symint(indices.sym_sizes(), weight.options());
    return replaced(wide(x.gather(dim, indices.clamp_min(0))), indices.lt(0), 0);
  }

  // What the lower and the higher element get of `terms`. If they are one, the lower gets all.
  TensorPair shares(const Tensor& of_low, const Tensor& of_high) const {
    const Tensor is_one = low.eq(high);
    return {replaced(wide(of_low), low.lt(0), 0) * replaced(1 - weight, is_one, 1),
            replaced(wide(of_high), is_one, 0) * weight};
  }

  // From the lower element to the higher.
  Tensor rise(const Tensor& x) const {
    return replaced(picked(x, high) - picked(x, low), low.eq(high), 0);
  }

  Tensor blended(const Tensor& x) const {
    const auto [lower, higher] = shares(picked(x, low), picked(x, high));
    return lower + higher;
  }
};

}  // namespace dimwise::selection
