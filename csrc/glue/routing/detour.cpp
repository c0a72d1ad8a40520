// Takes the stack of a call of an ATen op, checks that dimwise can stand in for it, and replaces
// the arguments by the results of dimwise's op.
#include "glue/routing/detour.h"

#include <ATen/TensorSubclassLikeUtils.h>

#include "glue/call/device.h"
#include "glue/call/planner.h"
#include "glue/forms/library.h"
#include "glue/forms/variants.h"

namespace dimwise {
namespace {

// torch refuses the wide unsigned integers in most ops, and routing must not change that.
bool is_routable_dtype(at::ScalarType dtype) {
  return kernel_dtype(dtype) && !is_wide_unsigned(dtype);
}

// Whether an argument makes a call one for torch. That includes any tensor that is being traced, so
// that a graph never depends on the routing.
bool is_unroutable(const c10::IValue& value) {
  if (value.isTensorList()) return std::ranges::any_of(value.toListRef(), is_unroutable);
  if (!is_tensor(value)) return false;
  const Tensor& tensor = value.toTensor();
  return at::isTensorSubclassLike(tensor) || tensor.is_nested() || tensor._is_zerotensor() ||
         !has_kernels(tensor) || !is_routable_dtype(tensor.scalar_type()) ||
         has_torch_names(tensor);
}

}  // namespace

Detour::Detour(const Operator& target, const Route& route, std::string_view aten)
    : target_(target),
      route_(route),
      aten_(find_op("aten", aten)),
      is_composite_(aten_.hasKernelForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd)) {
  const c10::FunctionSchema& theirs = aten_.schema();
  for (const c10::Argument& formal : target_.handle.schema().arguments()) {
    sources_.push_back(theirs.argumentIndexWithName(formal.name()).value_or(-1));
    defaults_.push_back(formal.default_value().value_or(c10::IValue()));
  }
  for (size_t i = 0; i < theirs.arguments().size(); ++i) {
    if (theirs.is_mutable({c10::SchemaArgType::input, i})) written_.push_back(i);
  }
}

bool Detour::serve(Stack& stack) const {
  const std::vector<c10::Argument>& formals = aten_.schema().arguments();
  const c10::ArrayRef<c10::IValue> given = torch::jit::last(stack, formals.size());
  if (std::ranges::any_of(given, is_unroutable) || given[0].toTensor().numel() == 0) return false;
  // A tensor whose storage was freed is the one error that is not left to torch, whose kernels
  // would read that memory.
  for (size_t i = 0; i < given.size(); ++i) {
    if (is_tensor(given[i])) check_storage(name(), formals[i].name().c_str(), given[i].toTensor());
  }
  Values ours;
  for (size_t i = 0; i < sources_.size(); ++i)
    ours.push_back(sources_[i] < 0 ? defaults_[i] : given[sources_[i]]);
  const Arguments arguments(target_, ours);

  std::unique_ptr<Call> call;
  try {
    if (route_.agrees && !route_.agrees(arguments)) return false;
    if (target_.describe) call = target_.describe(arguments);
  } catch (const c10::Error&) {
    return false;
  }
  if (call && !is_routable_dtype(call->meta.results[0].dtype)) return false;

  if (!written_.empty()) return write(*call, given, stack);
  if (!call || is_composite_) {
    dispatch(arguments, stack);
  } else {
    const auto run = [&](at::TensorList results) { call->run(results); };
    replace_arguments(aten_, stack, compute(call->meta, run, [] { return Results(); }));
  }
  return true;
}

// Serves an out= or in-place op. A composite has no kernel of torch's above it to record
// derivatives or to count versions.
bool Detour::write(const Call& call, c10::ArrayRef<c10::IValue> given, Stack& stack) const {
  if (is_composite_ && any_tensor(given, has_derivative)) return false;
  Results outs;
  for (const size_t i : written_) outs.push_back(given[i].toTensor());
  if (!try_to_compute_into(call.meta, outs, [&](at::TensorList results) { call.run(results); }))
    return false;
  if (is_composite_) outs[0].unsafeGetTensorImpl()->bump_version();
  replace_arguments(aten_, stack, std::move(outs));
  return true;
}

// Calls dimwise's op through the dispatcher. A replaced composite no longer gets a derivative from
// the ops that it called, so it needs dimwise's own.
void Detour::dispatch(const Arguments& arguments, Stack& stack) const {
  Stack ours = arguments.values().vec();
  const int dim = arguments.position("dim");
  if (dim >= 0 && ours[dim].isInt() && target_.handle.schema().arguments()[dim].N()) {
    ours[dim] = std::vector<int64_t>{ours[dim].toInt()};
  }
  target_.handle.callBoxed(ours);
  torch::jit::drop(stack, aten_.schema().arguments().size());
  stack.push_back(std::move(ours[0]));
}

}  // namespace dimwise
