// The base of the private ops that give a gradient within groups. They take the forward op's input
// as self, and the gradient of its results as `grad`.
#pragma once

#include "glue/autograd/adjoint.h"
#include "ops/group/op.h"

namespace dimwise::group {

class GradientCall : public GroupedCall {
 protected:
  explicit GradientCall(const Arguments& arguments)
      : GroupedCall(arguments), grad(call.tensor("grad")) {
    TORCH_CHECK(expanded.is_floating_point() && !grad.is_complex(), meta.op,
                "(): takes real floats");
    meta.add_result_in_order_of_self(expanded.scalar_type());
  }

  const Tensor& grad;
};

}  // namespace dimwise::group
