#include "ops/device.h"

#include <ATen/Parallel.h>
#include <c10/core/CPUAllocator.h>
#include <sys/mman.h>
#include <torch/csrc/stable/c/shim.h>

#include "cpu/dispatch.h"
#include "ops/planner.h"

namespace dimwise {

bool has_kernels(const Tensor& tensor) {
  return tensor.layout() == at::kStrided && kernel_dtype(tensor.scalar_type()) &&
         (tensor.is_cpu() || tensor.is_meta());
}

Device::Device(const Tensor& /*tensor*/)
    : kernels_(active_instruction_set().kernels), allocator_(c10::GetCPUAllocator()) {}

// at::parallel_for is a template, and would need this build's compiler to bring an OpenMP runtime
// of its own. This entry point runs it inside torch, on torch's.
void Device::parallel_for(int64_t count, int64_t grain, Body body, void* closure) {
  TORCH_CHECK(torch_parallel_for(0, count, grain, body, closure) == AOTI_TORCH_SUCCESS,
              "dimwise could not start torch's threads");
}

int Device::threads() { return at::get_num_threads(); }

void* Device::scratch(size_t bytes) {
  return scratch_.emplace_back(allocator_->allocate(bytes)).get();
}

void advise_huge_pages([[maybe_unused]] const Tensor& result) {
#ifdef MADV_HUGEPAGE
  constexpr size_t kHugePage = 2 << 20;
  if (!result.is_cpu() || result.nbytes() < 2 * kHugePage) return;
  void* start = result.mutable_data_ptr();
  size_t bytes = result.nbytes();
  std::align(kHugePage, kHugePage, start, bytes);
  madvise(start, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);  // only advice: it may be refused
#endif
}

}  // namespace dimwise
