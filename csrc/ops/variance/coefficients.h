// The gradient of x in a variance is weight * ((x - centre) / unit * slope + offset). This makes
// each slice's three coefficients from the arguments of an adjoint op, with ops that can be
// differentiated. A first derivative's kernel makes its own, in map/maps.h.
#pragma once

#include <ATen/ops/scalar_tensor.h>

#include "glue/autograd/tools.h"

namespace dimwise {

// The slope is undefined without a gradient of the spread, the offset without one of the mean, and
// the unit unless the spread is a deviation.
struct Coefficients {
  Tensor unit, slope, offset;

  explicit Coefficients(const Arguments& call) {
    Tensor count = call.tensor("count"), freedom = call.tensor("freedom");
    const bool is_plain = !count.defined();
    if (is_plain) {
      count = at::scalar_tensor(slice_length(call.self().sym_sizes(), dims_of(call)),
                                call.self().options().dtype(at::kDouble));
      freedom = (count - call.real("correction")).clamp_min(0);
    }
    if (const Tensor& grad = call.tensor("grad"); grad.defined()) {
      const Tensor factor = freedom.reciprocal() * (call.takes_root() ? 1 : 2);
      slope = is_plain ? wide(grad) * factor : times_or_zero(wide(grad), factor);
      // The deviation of a constant slice has no derivative, so its gradient is 0, as in torch.
      if (call.takes_root()) {
        const Tensor &spread = call.tensor("spread"), is_constant = spread.eq(0);
        unit = replaced(spread, is_constant, 1);
        slope = replaced(slope, is_constant, 0);
      }
    }
    if (const Tensor& grad = call.tensor("mean_grad"); grad.defined())
      offset = is_plain ? wide(grad) / count : times_or_zero(wide(grad), count.reciprocal());
  }
};

}  // namespace dimwise
