// Serves calls of one ATen op. A call has to be one that torch accepts, and has to give torch's
// dtype and strides. Any other is left to torch, and so gets torch's own result or error.
#pragma once

#include "glue/call/call.h"
#include "glue/routing/routes.h"

namespace dimwise {

class Detour {
 public:
  Detour(const Route& route, const char* aten);

  const Route& route() const { return route_; }
  const c10::OperatorHandle& aten() const { return aten_; }
  // Whether torch makes the op of other ops. It then has no derivative of its own, and its kernel
  // runs in autograd's place.
  bool is_composite() const { return is_composite_; }

  // Returns false, having done nothing, for a call that is left to torch. Errors of the kernels
  // pass.
  bool serve(Stack& stack) const;

 private:
  bool write(const Call& call, c10::ArrayRef<c10::IValue> given, Stack& stack) const;
  void dispatch(const Arguments& arguments, Stack& stack) const;

  const Route& route_;
  c10::OperatorHandle aten_, target_;
  bool is_composite_;
  const Describe* describe_ = nullptr;  // null if the target is a composite
  std::vector<int> sources_;            // where ATen has each of the target's arguments, or -1
  Stack defaults_;
  std::vector<size_t> written_;
};

}  // namespace dimwise
