// Gives the arguments of a boxed call by the names in its schema, and has the helpers that call
// other ops.
#pragma once

#include "glue/call/registry.h"

namespace dimwise {

using torch::jit::Stack;

// Where a call's input lies in a larger tensor, whose other parts go to other calls.
struct Region {
  at::DimVector whole, origin;
};

struct NamedValue {
  ArgumentName name;
  c10::IValue value;
};

using NamedValues = std::vector<NamedValue>;

// An argument that only other ops have reads as None, so that ops can share a meta function.
class Arguments {
 public:
  // Takes them from the top of the stack, which must outlive this.
  Arguments(const Operator& op, c10::ArrayRef<c10::IValue> stack, const Region* region = nullptr);
  Arguments(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> stack)
      : Arguments(operator_of(op), stack) {}

  const c10::OperatorHandle& op() const { return op_.handle; }
  const Traits& traits() const { return op_.traits; }
  Form form() const { return op_.form; }
  const char* name() const { return op_.name(); }
  c10::ArrayRef<c10::IValue> values() const { return values_; }
  // It is null except in the state ops.
  const Region* region() const { return region_; }

  // -1 if the schema has no such argument.
  int position(ArgumentName argument) const { return op_.position(argument); }
  const c10::IValue& operator[](ArgumentName argument) const;

  const Tensor& self() const { return values_[0].toTensor(); }
  // Undefined for None.
  const Tensor& tensor(ArgumentName argument) const;
  // False for None.
  bool flag(ArgumentName argument) const;
  int64_t integer(ArgumentName argument) const { return (*this)[argument].toInt(); }
  // For None, this gives the default in the op's traits.
  double real(ArgumentName argument) const;
  OptionalDtype dtype() const { return (*this)["dtype"].toOptional<at::ScalarType>(); }
  std::optional<at::DimVector> dims() const;
  // What `dim` means to this op, for an input of that rank.
  DimMask reduced_dims(int64_t rank) const;
  // A norm's order, by either of its names.
  double order() const { return position("p") >= 0 ? real("p") : real("ord"); }
  // A private op that serves both kinds has an argument in place of the trait.
  bool skips_nan() const { return traits().skips_nan || flag("skip_nan"); }
  bool takes_root() const { return traits().takes_root || flag("root"); }

  // Returns arguments for another of dimwise's ops. Each is the one in `given`, or else this call's
  // argument of the same name, or else its default. Without a default it is false or None.
  // `skip_nan` and `root` come from skips_nan() and takes_root(), unless they are given.
  Stack values_for(const char* op, const NamedValues& given = {}) const;
  // Calls that op with those arguments.
  Results pass_to(const char* op, const NamedValues& given = {}) const;

  // Calls ATen's op with the arguments of the same names. Any other must have its default value.
  Results call_aten(const char* aten_name, const char* overload = "") const;

 private:
  const Operator& op_;
  c10::ArrayRef<c10::IValue> values_;
  const Region* region_;
};

inline bool is_tensor(const c10::IValue& value) {
  return value.isTensor() && value.toTensor().defined();
}

bool any_tensor(c10::ArrayRef<c10::IValue> values, const auto& predicate) {
  return std::ranges::any_of(values, [&](const c10::IValue& value) {
    return is_tensor(value) && predicate(value.toTensor());
  });
}

// Replaces each defined tensor by f(tensor).
void replace_tensors(Stack& values, const auto& f) {
  for (c10::IValue& value : values) {
    if (is_tensor(value)) value = f(value.toTensor());
  }
}

// Calls an op whose results are all tensors.
Results call_op(const c10::OperatorHandle& op, Stack arguments);
// Completes the first few arguments of an op with the defaults of the others. An undefined
// tensor becomes None.
Stack with_defaults(const c10::OperatorHandle& op, Stack arguments);
// Calls one of dimwise's ops with its first few arguments. The others get their defaults.
Results invoke(const char* name, Stack arguments, const char* overload = "");
// Pops the op's arguments and pushes its results, as a boxed kernel must before it returns.
void replace_arguments(const c10::OperatorHandle& op, Stack& stack, Results results);

}  // namespace dimwise
