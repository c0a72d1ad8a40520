// Runs torch's own ops on the device with their CPU kernels, and reports what each would do on
// CUDA.
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <algorithm>
#include <string_view>

#include "simulated/events.h"
#include "simulated/memory.h"
#include "simulated/stand_ins.h"

namespace simulated {
namespace {

using Values = c10::ArrayRef<c10::IValue>;

bool is_among(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

bool is_on_device(const at::Tensor& tensor) { return tensor.device().type() == kType; }
bool is_written(const c10::Argument& argument) {
  return argument.alias_info() && argument.alias_info()->isWrite();
}

// An element that is broadcast counts once.
int64_t device_bytes(const c10::IValue& value) {
  int64_t bytes = 0;
  for_each_tensor(value, [&](const at::Tensor& tensor) {
    if (!is_on_device(tensor) || tensor.numel() == 0) return;
    int64_t elements = 1;
    for (int64_t d = 0; d < tensor.dim(); ++d) elements *= tensor.stride(d) ? tensor.size(d) : 1;
    bytes += elements * tensor.element_size();
  });
  return bytes;
}

// Whether the CUDA kernel makes the host wait: for a value, or for the size of a result.
bool waits(const c10::OperatorHandle& op, std::string_view name, Values arguments) {
  if (name == "copy_") return !is_on_device(arguments[0].toTensor());
  if (name == "repeat_interleave") return arguments[1].isNone();
  if (is_among(name, {"masked_fill_", "index_fill_"})) return device_bytes(arguments.back()) > 0;
  if (is_among(name, {"index", "_index_put_impl_"})) {
    bool has_mask = false;
    for_each_tensor(arguments[1], [&](const at::Tensor& index) {
      has_mask |= is_on_device(index) && index.element_size() == 1;
    });
    return has_mask;
  }
  return op.hasTag(at::Tag::dynamic_output_shape) || op.hasTag(at::Tag::data_dependent_output);
}

// Whether the CUDA kernel copies a CPU operand over. Most take a CPU scalar by value, and refuse
// any other CPU tensor.
bool uploads(std::string_view name, Values arguments) {
  const bool copies = is_among(name, {"copy_", "index", "_index_put_impl_", "where"});
  bool found = false;
  for (size_t i = 0; i < arguments.size(); ++i) {
    for_each_tensor(arguments[i], [&](const at::Tensor& tensor) {
      if (is_on_device(tensor)) return;
      const bool is_index = copies && arguments[i].isList();
      TORCH_CHECK(name == "copy_" || is_index || (tensor.is_cpu() && tensor.dim() == 0), name,
                  ": Expected all tensors to be on the same device, but found simulated:0 and ",
                  tensor.device());
      found |= copies && tensor.numel() > 0;
    });
  }
  return found;
}

// The results of an op that only writes to arguments that have their sizes, or else nothing.
std::optional<torch::jit::Stack> results_in_place(const c10::FunctionSchema& schema,
                                                  Values arguments) {
  torch::jit::Stack results;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (is_written(schema.arguments()[i]) && device_bytes(arguments[i]) > 0)
      results.push_back(arguments[i]);
  }
  if (results.size() != schema.returns().size()) return std::nullopt;
  return results;
}

torch::jit::Stack run_on(c10::DeviceType host, const c10::OperatorHandle& op, Values arguments) {
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  const at::DisableRecordFunctionGuard unseen_by_the_profiler;
  const OpenMemory open;
  StandIns stand_ins(host);
  torch::jit::Stack stack;
  for (const c10::IValue& argument : arguments) stack.push_back(stand_ins.for_argument(argument));
  op.redispatchBoxed(c10::DispatchKeySet(c10::computeDispatchKey({}, {}, host)), &stack);
  stand_ins.follow_resizing();
  for (c10::IValue& result : stack) result = stand_ins.for_result(result);
  return stack;
}

void run_and_report(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::FunctionSchema& schema = op.schema();
  const torch::jit::Stack arguments = torch::jit::pop(*stack, schema.arguments().size());
  const std::string name = schema.name().substr(schema.name().find("::") + 2);
  const bool is_wait = waits(op, name, arguments);
  const bool is_upload = uploads(name, arguments) && !is_wait;

  // A value that crosses to or from the host is real even when launches are only counted.
  const bool runs = !only_counts() || is_wait || is_upload;
  std::optional<torch::jit::Stack> results;
  if (!runs) results = results_in_place(schema, arguments);
  if (!results) results = run_on(runs ? c10::kCPU : c10::kMeta, op, arguments);
  stack->insert(stack->end(), results->begin(), results->end());

  Event event{is_wait ? "wait" : is_upload ? "upload" : "torch", name.c_str()};
  const bool overwrites = is_among(name, {"copy_", "fill_", "zero_"});
  for (size_t i = 0; i < arguments.size(); ++i) {
    const c10::Argument& formal = schema.arguments()[i];
    if (!is_written(formal) || !(formal.is_out() || overwrites))
      event.bytes_read += device_bytes(arguments[i]);
  }
  for (const c10::IValue& result : *results) event.bytes_written += device_bytes(result);
  const bool is_idle = event.bytes_written == 0 && (event.bytes_read == 0 || !is_wait);
  if (!is_idle || results->empty()) report(event);
}

// An efficient zero tensor has no memory for a stand-in to share.
void copy(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  c10::IValue& source = torch::jit::peek(*stack, 1, 3);
  if (!source.toTensor()._is_zerotensor()) return run_and_report(op, stack);
  torch::jit::drop(*stack, 2);
  stack->back().toTensor().zero_();
}

}  // namespace

TORCH_LIBRARY_IMPL(_, PrivateUse1, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<run_and_report>());
}

// These have composite kernels, which the fallback would give way to and which CUDA does not use.
TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("copy_", torch::CppFunction::makeFromBoxedFunction<copy>());
  for (const char* name : {"all.dims", "all.dims_out", "any.dims", "any.dims_out"})
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<run_and_report>());
}

}  // namespace simulated
