// The gradient of x in a variance is weight ((x - centre) / unit slope + offset).
#pragma once

#include <ATen/ops/zeros_like.h>

#include "glue/autograd/tools.h"

namespace dimwise {

// For each slice, from ops that can be differentiated. The kernel of a first derivative makes its
// own, in Affine::prepare(). `unit` and `offset` may be undefined, and so may either gradient.
struct Coefficients {
  Tensor unit, slope, offset;

  Coefficients(const Arguments& call, const Tensor& spread_grad, const Tensor& mean_grad,
               const Tensor& spread, const Tensor& count, const Tensor& freedom) {
    const bool is_plain = !call.tensor("weights").defined() && !call.skips_nan();
    if (spread_grad.defined()) {
      const Tensor grad = wide(spread_grad),
                   factor = freedom.reciprocal() * (call.takes_root() ? 1 : 2);
      slope = is_plain ? grad * factor : times_or_zero(grad, factor);
      if (call.takes_root()) {  // a constant has no derivative, and gets 0 as in torch
        const Tensor is_constant = spread.eq(0);
        unit = replaced(spread, is_constant, 1);
        slope = replaced(slope, is_constant, 0);
      }
    } else {
      slope = at::zeros_like(spread);
    }
    if (!mean_grad.defined()) return;
    offset =
        is_plain ? wide(mean_grad) / count : times_or_zero(wide(mean_grad), count.reciprocal());
  }
};

}  // namespace dimwise
