#include "glue/forms/batching.h"

#include <ATen/functorch/BatchedTensorImpl.h>

namespace dimwise {
namespace {

namespace functorch = at::functorch;

int64_t (*current_level)() = nullptr;

// Null unless the value is a tensor that this vmap runs over.
const functorch::BatchedTensorImpl* batched_at(int64_t level, const c10::IValue& value) {
  if (!value.isTensor() || !value.toTensor().defined()) return nullptr;
  const auto* const batched = functorch::maybeGetBatchedImpl(value.toTensor());
  return batched && batched->level() == level ? batched : nullptr;
}

// A 0-dim self has been given a dim.
c10::IValue shifted_dims(const Call& call, bool is_list) {
  std::vector<int64_t> dims;
  for (int64_t d = 0; d < std::max<int64_t>(call.meta.self().dim(), 1); ++d) {
    if (call.along[d]) dims.push_back(d + 1);
  }
  return is_list ? c10::IValue(dims) : c10::IValue(dims[0]);
}

}  // namespace

void find_vmap_level_with(int64_t (*function)()) { current_level = function; }

void batched_form(const Operator& op, Stack& stack) {
  TORCH_CHECK(current_level, "vmap over dimwise's ops needs `import dimwise`");
  const int64_t level = current_level();
  const Arguments arguments(op, stack);
  std::optional<c10::SymInt> batch;
  for (const c10::IValue& value : arguments.values()) {
    if (const auto* batched = batched_at(level, value))
      batch = batched->value().sym_size(batched->bdim());
  }
  if (!batch) {
    const c10::impl::ExcludeDispatchKeyGuard below(c10::DispatchKey::FuncTorchBatched);
    return op.handle.callBoxed(stack);
  }

  // On one example, so that errors and dtypes are those of the call as it was written.
  const std::unique_ptr<Call> call = op.describe(arguments);
  Stack whole = arguments.values().vec();
  for (size_t i = 0; i < whole.size(); ++i) {
    if (!whole[i].isTensor() || !whole[i].toTensor().defined()) continue;
    whole[i] =
        with_rank(call->aligned(op.handle.schema().arguments()[i].name(), whole[i].toTensor()), 1);
  }
  if (const int at = arguments.position("dim"); at >= 0) {
    whole[at] = shifted_dims(*call, !whole[at].isInt());
  }

  const c10::impl::ExcludeDispatchKeyGuard below(c10::DispatchKey::FuncTorchBatched);
  for (c10::IValue& value : whole) {
    if (!value.isTensor() || !value.toTensor().defined()) continue;
    if (const auto* batched = batched_at(level, value)) {
      value = batched->value().movedim(batched->bdim(), 0);
      continue;
    }
    at::SymDimVector sizes(value.toTensor().sym_sizes());
    sizes.insert(sizes.begin(), *batch);
    value = value.toTensor().expand_symint(sizes);
  }
  Results results = call_op(op.handle, std::move(whole));
  for (size_t i = 0; i < results.size(); ++i) {
    const ResultSpec& spec = call->meta.results[i];
    if (results[i].dim() > std::ssize(spec.sizes) + 1) results[i] = results[i].squeeze(1);
    results[i] = functorch::makeBatched(results[i].to(spec.dtype), 0, level);
  }
  replace_arguments(op.handle, stack, std::move(results));
}

}  // namespace dimwise
