// The arguments of a call, by the names that its schema gives them.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <string_view>

#include "glue/call/meta.h"

namespace dimwise {

using torch::jit::Stack;

// An argument that the schema lacks reads as None, so that ops can share a meta function.
class Arguments {
 public:
  // Takes them from the top of the stack, which must outlive this.
  Arguments(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> stack);

  const c10::OperatorHandle& op() const { return op_; }
  // As users know the op, without its namespace or overload.
  const char* name() const;
  c10::ArrayRef<c10::IValue> values() const { return values_; }

  // -1 if the schema has no such argument.
  int position(std::string_view argument) const;
  const c10::IValue& operator[](std::string_view argument) const;

  const Tensor& self() const { return values_[0].toTensor(); }
  // Undefined for None.
  const Tensor& tensor(std::string_view argument) const;
  // False for None.
  bool flag(std::string_view argument) const;
  int64_t integer(std::string_view argument) const { return (*this)[argument].toInt(); }
  double real(std::string_view argument, double otherwise) const;
  OptionalDtype dtype() const { return (*this)["dtype"].toOptional<at::ScalarType>(); }
  std::optional<at::DimVector> dims() const;
  // A norm's order, by either of its names.
  double order() const { return real(position("p") >= 0 ? "p" : "ord", 2); }
  // True of nansum and its like. A private op has an argument for it.
  bool skips_nan() const { return std::string_view(name()).starts_with("nan") || flag("skip_nan"); }
  // Likewise, of std and its like.
  bool takes_root() const { return std::strstr(name(), "std") || flag("root"); }

  // Calls ATen's op with the arguments of the same names. Any other must have its default value.
  Results call_aten(const char* aten_name, const char* overload = "") const;

 private:
  const c10::OperatorHandle& op_;
  c10::ArrayRef<c10::IValue> values_;
};

// Calls an op whose results are all tensors.
Results call_op(const c10::OperatorHandle& op, Stack arguments);
// Calls one of dimwise's, with the first of its arguments. The others get their defaults.
Results invoke(const char* name, Stack arguments, const char* overload = "");
// Ends a boxed kernel.
void replace_arguments(const c10::OperatorHandle& op, Stack& stack, Results results);

}  // namespace dimwise
