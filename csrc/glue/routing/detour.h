// A Detour takes calls of one ATen op, and answers them with one of dimwise's ops. It serves only
// calls that torch accepts, and for which dimwise gives torch's dtype and strides. Any other call
// is left to torch, and so gets torch's own result or error.
#pragma once

#include "glue/call/call.h"

namespace dimwise {

class Detour {
 public:
  Detour(const Operator& target, const Route& route, std::string_view aten);

  // Returns the name by which users choose this route in enable().
  const char* name() const { return route_.name.empty() ? target_.name() : route_.name.c_str(); }
  const c10::OperatorHandle& aten() const { return aten_; }
  // Whether torch implements the op by calling other ops. The op then has no derivative of its own,
  // and its kernel runs in autograd's place.
  bool is_composite() const { return is_composite_; }

  // Replaces the arguments on the stack by the results. Returns false, having done nothing, for a
  // call that is left to torch. An error that a kernel raises propagates to the caller.
  bool serve(Stack& stack) const;

 private:
  bool write(const Call& call, c10::ArrayRef<c10::IValue> given, Stack& stack) const;
  void dispatch(const Arguments& arguments, Stack& stack) const;

  const Operator& target_;
  const Route& route_;
  c10::OperatorHandle aten_;
  bool is_composite_;
  // The index in ATen's schema of each of the target's arguments, or -1.
  std::vector<int> sources_;
  Stack defaults_;
  std::vector<size_t> written_;
};

}  // namespace dimwise
