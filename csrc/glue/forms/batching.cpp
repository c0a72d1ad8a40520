// Takes the arguments of a call under vmap, calls the op once on tensors that have the batch as
// their leading dim, and wraps the results as batched tensors again.
#include "glue/forms/batching.h"

#include <ATen/functorch/BatchedTensorImpl.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/stack.h>

namespace dimwise {
namespace {

namespace functorch = at::functorch;

int64_t (*current_level)() = nullptr;

// Returns the batched tensor behind a value, or null unless the vmap at `level` runs over it.
const functorch::BatchedTensorImpl* batched_at(int64_t level, const c10::IValue& value) {
  if (!is_tensor(value)) return nullptr;
  const auto* const batched = functorch::maybeGetBatchedImpl(value.toTensor());
  return batched && batched->level() == level ? batched : nullptr;
}

// Returns the `dim` argument for tensors that have a leading batch dim. A 0-dim input has been
// given one dim by then, and so counts as 1-dim.
c10::IValue shifted_dims(const Call& call, const Arguments& arguments, bool is_list) {
  std::vector<int64_t> dims;
  if (arguments.traits().extent == Extent::Group) {  // For groups, the order of the dims matters.
    for (const int64_t d : arguments["dim"].toDimVector())
      dims.push_back(call.meta.maybe_wrap_dim(d) + 1);
    return dims;
  }
  for (int64_t d = 0; d < std::max<int64_t>(call.meta.self().dim(), 1); ++d) {
    if (call.along[d]) dims.push_back(d + 1);
  }
  return is_list ? c10::IValue(dims) : c10::IValue(dims[0]);
}

bool is_unbatched(const Operator& op, size_t position) {
  return std::ranges::count(op.traits.unbatched, op.handle.schema().arguments()[position].name()) >
         0;
}

// Calls the op on each example and stacks the results. This is the fallback for a batched argument
// that the op's traits list as `unbatched`.
Results example_by_example(const Arguments& arguments, const Call& call, int64_t level,
                           int64_t batch) {
  const c10::impl::ExcludeDispatchKeyGuard below(c10::DispatchKey::FuncTorchBatched);
  std::vector<std::vector<Tensor>> found(call.meta.results.size());
  for (int64_t example = 0; example < batch; ++example) {
    Stack own = arguments.values().vec();
    for (c10::IValue& value : own) {
      if (const auto* batched = batched_at(level, value))
        value = batched->value().select(batched->bdim(), example);
    }
    const Results results = call_op(arguments.op(), std::move(own));
    for (size_t i = 0; i < results.size(); ++i) found[i].push_back(results[i]);
  }
  Results results;
  for (size_t i = 0; i < found.size(); ++i) {
    at::SymDimVector sizes = call.meta.results[i].sizes;
    sizes.insert(sizes.begin(), 0);
    const at::TensorOptions options = call.meta.self().options().dtype(call.meta.results[i].dtype);
    results.push_back(functorch::makeBatched(
        batch > 0 ? at::stack(found[i]) : at::empty_symint(sizes, options), 0, level));
  }
  return results;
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

  // The meta function sees one example, so that errors and dtypes are those of the call as the user
  // wrote it.
  const std::unique_ptr<Call> call = op.describe(arguments);
  Stack whole = arguments.values().vec();
  const auto takes_batch = [&](size_t i) { return is_tensor(whole[i]) && !is_unbatched(op, i); };
  for (size_t i = 0; i < whole.size(); ++i) {
    if (batched_at(level, whole[i]) && is_unbatched(op, i)) {
      const int64_t count = batch->guard_int(__FILE__, __LINE__);
      return replace_arguments(op.handle, stack,
                               example_by_example(arguments, *call, level, count));
    }
    if (!takes_batch(i)) continue;
    whole[i] =
        with_rank(call->aligned(op.handle.schema().arguments()[i].name(), whole[i].toTensor()), 1);
  }
  if (const int at = arguments.position("dim"); at >= 0) {
    whole[at] = shifted_dims(*call, arguments, !whole[at].isInt());
  }

  const c10::impl::ExcludeDispatchKeyGuard below(c10::DispatchKey::FuncTorchBatched);
  for (size_t i = 0; i < whole.size(); ++i) {
    if (!takes_batch(i)) continue;
    c10::IValue& value = whole[i];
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
    if (call->meta.leading_dims > 0) results[i] = results[i].movedim(call->meta.leading_dims, 0);
    if (results[i].dim() > std::ssize(spec.sizes) + 1) results[i] = results[i].squeeze(-1);
    results[i] = functorch::makeBatched(results[i].to(spec.dtype), 0, level);
  }
  replace_arguments(op.handle, stack, std::move(results));
}

}  // namespace dimwise
