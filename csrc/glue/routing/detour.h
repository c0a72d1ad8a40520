// Serves calls of one ATen op. A call has to be one that torch accepts, and has to give torch's
// dtype and strides. Any other is left to torch, and so gets torch's own result or error.
#pragma once

#include "glue/call/call.h"

namespace dimwise {

class Detour {
 public:
  Detour(const Operator& target, const Route& route, std::string_view aten);

  // As users give it to enable().
  const char* name() const { return route_.name.empty() ? target_.name() : route_.name.c_str(); }
  const c10::OperatorHandle& aten() const { return aten_; }
  // Whether torch makes the op of other ops. It then has no derivative of its own, and its kernel
  // runs in autograd's place.
  bool is_composite() const { return is_composite_; }

  // Returns false, having done nothing, for a call that is left to torch. An error that a kernel
  // raises goes on to the caller.
  bool serve(Stack& stack) const;

 private:
  bool write(const Call& call, c10::ArrayRef<c10::IValue> given, Stack& stack) const;
  void dispatch(const Arguments& arguments, Stack& stack) const;

  const Operator& target_;
  const Route& route_;
  c10::OperatorHandle aten_;
  bool is_composite_;
  std::vector<int> sources_;  // where ATen has each of the target's arguments, or -1
  Stack defaults_;
  std::vector<size_t> written_;
};

}  // namespace dimwise
