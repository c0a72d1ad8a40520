// Defines the op that makes a compiler store a 16-bit tensor before a derivative reads it. See
// stored.h.
#include "glue/autograd/stored.h"

#include <c10/core/impl/TorchDispatchModeTLS.h>

#include "glue/autograd/autograd.h"
#include "glue/forms/library.h"

namespace dimwise {
namespace {

class Stored final : public Call {
 public:
  explicit Stored(const Arguments& arguments) : Call(arguments.name(), arguments.self()) {
    meta.add_result_in_order_of_self(meta.self().scalar_type());
  }

  void run(at::TensorList results) const override { results[0].copy_(meta.self()); }
};

ByArgument stored_backward(const Record& /*call*/, const Results& grads) {
  return {{"self", grads[0]}};
}

Results stored_forward(const Record& /*call*/, const ByArgument& tangents) {
  return {tangents["self"].clone()};
}

}  // namespace

bool is_being_traced() {
  return c10::impl::TorchDispatchModeTLS::get_mode(c10::impl::TorchDispatchModeKey::PROXY)
      .has_value();
}

Tensor as_stored(const Tensor& tensor) {
  const bool is_narrow = tensor.scalar_type() == at::kHalf || tensor.scalar_type() == at::kBFloat16;
  return is_narrow && is_being_traced() ? invoke("_stored", {tensor})[0] : tensor;
}

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  define_op<Stored>(library,
                    {.name = "_stored", .arguments = "Tensor self", .extent = Extent::Elementwise});
  differentiate(library, {"_stored"}, {stored_backward, stored_forward});
}

}  // namespace dimwise
