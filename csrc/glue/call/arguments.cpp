// Reads a call's arguments by name, and calls other ops, dimwise's or ATen's, with such arguments.
#include "glue/call/arguments.h"

namespace dimwise {
namespace {

bool is_int(const c10::Argument& formal) {
  c10::TypePtr type = formal.type();
  if (type->kind() == c10::TypeKind::OptionalType) type = type->containedType(0);
  return type->kind() == c10::TypeKind::IntType;
}

}  // namespace

Arguments::Arguments(const Operator& op, c10::ArrayRef<c10::IValue> stack, const Region* region)
    : op_(op),
      values_(stack.slice(stack.size() - op.handle.schema().arguments().size())),
      region_(region) {}

const c10::IValue& Arguments::operator[](ArgumentName argument) const {
  static const c10::IValue none;
  const int at = position(argument);
  return at < 0 ? none : values_[at];
}

const Tensor& Arguments::tensor(ArgumentName argument) const {
  static const Tensor undefined;
  const c10::IValue& value = (*this)[argument];
  return value.isNone() ? undefined : value.toTensor();
}

bool Arguments::flag(ArgumentName argument) const {
  const c10::IValue& value = (*this)[argument];
  return !value.isNone() && value.toBool();
}

double Arguments::real(ArgumentName argument) const {
  const c10::IValue& value = (*this)[argument];
  if (value.isNone()) {
    for (const Traits::Default& each : traits().defaults) {
      if (each.argument == argument.text) return each.value;
    }
  }
  TORCH_CHECK(!value.isComplexDouble(), name(), "(): ", argument.text, " must be a real number");
  return value.toScalar().toDouble();
}

std::optional<at::DimVector> Arguments::dims() const {
  const c10::IValue& value = (*this)["dim"];
  if (value.isNone()) return std::nullopt;
  return value.isInt() ? at::DimVector{value.toInt()} : value.toDimVector();
}

DimMask Arguments::reduced_dims(int64_t rank) const {
  const std::optional<at::DimVector> given = dims();
  if (!given || (given->empty() && !traits().empty_dim_means_no_dims)) return DimMask().set();
  return dim_list_to_bitset(name(), *given, rank);
}

Stack Arguments::values_for(const char* op, const NamedValues& given) const {
  const Operator& target = operator_of(find_op("dimwise", op));
  Stack values;
  for (const c10::Argument& formal : target.handle.schema().arguments()) {
    const int own = position(formal.name());
    const c10::IValue absent =
        formal.type()->kind() == c10::TypeKind::BoolType ? false : c10::IValue();
    values.push_back(own >= 0 ? values_[own] : formal.default_value().value_or(absent));
  }
  if (const int at = target.position("skip_nan"); at >= 0) values[at] = skips_nan();
  if (const int at = target.position("root"); at >= 0) values[at] = takes_root();
  for (const auto& [name, value] : given) values.at(target.position(name)) = value;
  return values;
}

Results Arguments::pass_to(const char* op, const NamedValues& given) const {
  return invoke(op, values_for(op, given));
}

Results Arguments::call_aten(const char* aten_name, const char* overload) const {
  const Tensor& input = self();
  const std::string reason = c10::str(name(), "(): dimwise has no kernels for a ", input.layout(),
                                      " ", input.scalar_type(), " tensor on ", input.device(),
                                      " with these arguments, and torch has no ");
  const auto aten =
      c10::Dispatcher::singleton().findSchema({c10::str("aten::", aten_name), overload});
  const bool sparse = input.layout() != at::kStrided;
  TORCH_CHECK_NOT_IMPLEMENTED(aten, reason, sparse ? "sparse form of it" : "such op");
  const c10::FunctionSchema& theirs = aten->schema();  // NOLINT(bugprone-unchecked-optional-access)

  for (const c10::Argument& formal : op().schema().arguments()) {
    const c10::IValue& value = (*this)[formal.name()];
    const bool is_default = !value.isTensor() && formal.default_value() == value;
    TORCH_CHECK_NOT_IMPLEMENTED(is_default || theirs.argumentIndexWithName(formal.name()), reason,
                                "argument '", formal.name(), "' for it");
  }
  Stack stack;
  for (const c10::Argument& formal : theirs.arguments()) {
    const std::optional<int> ours = op().schema().argumentIndexWithName(formal.name());
    c10::IValue value = ours ? values_[*ours] : c10::IValue();
    if (value.isNone()) value = formal.default_value().value_or(value);
    if (value.isList() && is_int(formal)) {
      TORCH_CHECK_NOT_IMPLEMENTED(value.toListRef().size() == 1, reason, "form for several dims");
      value = c10::IValue(value.toListRef()[0]);
    }
    if (value.isInt() && formal.N()) value = c10::List<int64_t>{value.toInt()};
    stack.push_back(std::move(value));
  }
  try {
    return call_op(*aten, std::move(stack));  // NOLINT(bugprone-unchecked-optional-access)
  } catch (const c10::NotImplementedError&) {
    TORCH_CHECK_NOT_IMPLEMENTED(!sparse, reason, "sparse form of it; use .to_dense()");
    throw;
  }
}

Results call_op(const c10::OperatorHandle& op, Stack arguments) {
  op.callBoxed(arguments);
  Results results;
  for (c10::IValue& result : arguments) results.push_back(std::move(result).toTensor());
  return results;
}

Stack with_defaults(const c10::OperatorHandle& op, Stack arguments) {
  for (c10::IValue& value : arguments) {
    if (value.isTensor() && !is_tensor(value)) value = c10::IValue();
  }
  const std::vector<c10::Argument>& formals = op.schema().arguments();
  for (size_t i = arguments.size(); i < formals.size(); ++i) {
    arguments.push_back(formals[i].default_value().value_or(c10::IValue()));
  }
  return arguments;
}

Results invoke(const char* name, Stack arguments, const char* overload) {
  const c10::OperatorHandle op = c10::Dispatcher::singleton().findSchemaOrThrow(
      (std::string("dimwise::") + name).c_str(), overload);
  return call_op(op, with_defaults(op, std::move(arguments)));
}

void replace_arguments(const c10::OperatorHandle& op, Stack& stack, Results results) {
  torch::jit::drop(stack, op.schema().arguments().size());
  for (Tensor& result : results) stack.emplace_back(std::move(result));
}

}  // namespace dimwise
