// The base of the private ops that give a gradient within groups. They take the forward op's input
// as self, and the gradient of its results as `grad`.
#pragma once

#include "glue/autograd/adjoint.h"
#include "ops/group/op.h"

namespace dimwise::group {

class GradientCall : public GroupedCall {
 public:
  Results with_aten(const Arguments& arguments) const override {
    return arguments.traits().decomposition(arguments);
  }

 protected:
  explicit GradientCall(const Arguments& arguments)
      : GroupedCall(arguments), grad(call.tensor("grad")) {
    TORCH_CHECK(expanded.is_floating_point() && !grad.is_complex(), meta.op,
                "(): takes real floats");
    meta.add_result_in_order_of_self(expanded.scalar_type());
  }

  const Tensor& grad;
};

template <class Kind, Tensor (*Expand)(const Arguments&)>
void define_gradient(torch::Library& library, Traits traits) {
  traits.is_private = true;
  traits.decomposition = [](const Arguments& call) { return as_described(call, Expand(call)); };
  define_adjoint(library, std::move(traits), describe_as<Kind>());
}

}  // namespace dimwise::group
