#include "ops/huge_pages.h"

#include <c10/core/CPUAllocator.h>
#include <sys/mman.h>

#include <cstdlib>

#include "core/kernels.h"

namespace dimwise {
namespace {

// malloc recycles smaller blocks, and maps each larger one afresh.
constexpr size_t kAlwaysMapped = 32 << 20;

// Left unaligned, a block's two ends make up 512 small pages, which cost as much as 16 huge ones.
class AlignedAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    void* data = nullptr;
    if (bytes < kAlwaysMapped || posix_memalign(&data, kHugePage, bytes) != 0) {
      return c10::GetCPUAllocator()->allocate(bytes);  // which reports a failure in torch's way
    }
    c10::profiledCPUMemoryReporter().New(data, bytes);
    return {data, data, release, at::kCPU};
  }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

 private:
  static void release(void* data) {
    c10::profiledCPUMemoryReporter().Delete(data);
    std::free(data);
  }
};

}  // namespace

c10::Allocator* result_allocator(size_t bytes) {
  static auto* const aligned = new AlignedAllocator;  // tensors may outlive static objects
  c10::Allocator* const usual = c10::GetCPUAllocator();
  return bytes >= kAlwaysMapped && usual == c10::GetDefaultCPUAllocator() ? aligned : usual;
}

void advise_huge_pages([[maybe_unused]] const at::Tensor& result) {
#ifdef MADV_HUGEPAGE
  if (!result.is_cpu() || result.nbytes() < size_t{2 * kHugePage}) return;
  void* start = result.mutable_data_ptr();
  size_t bytes = result.nbytes();
  std::align(kHugePage, kHugePage, start, bytes);
  madvise(start, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);  // only advice: it may be refused
#endif
}

}  // namespace dimwise
