// Takes the addresses that threads are about to write, and asks Linux to map the result's next huge
// page before they get there.
#include "cpu/memory/page_mapper.h"

#include <sys/mman.h>

#include "cpu/threads.h"

namespace dimwise::DIMWISE_TARGET {

PageMapper::PageMapper(const Plan& plan, Slot slot) {
  const Operand& result = plan.operands[slot];
  if (!result.data || plan.kept.count() * plan.along[0].size < kElementsPerThread) return;
  Offsets last = plan.kept.offsets(plan.kept.count() - 1);
  last.advance(plan.along[0].stride, plan.along[0].size - 1);
  char* const first = static_cast<char*>(result.data);
  next_ = first + (kHugePage - reinterpret_cast<uintptr_t>(first) % kHugePage);
  last_ = first + last[slot] * size_of(result.dtype);
}

void PageMapper::reach([[maybe_unused]] const void* address) {
#ifdef MADV_POPULATE_WRITE
  char* page = __atomic_load_n(&next_, __ATOMIC_RELAXED);
  const int64_t lead = page - static_cast<const char*>(address);
  if (lead <= 0 || lead > 2 * kHugePage || page > last_) return;
  if (__atomic_compare_exchange_n(&next_, &page, page + kHugePage, false, __ATOMIC_RELAXED,
                                  __ATOMIC_RELAXED)) {
    // A failure is harmless. Linux before 5.14 refuses this.
    madvise(page, 1, MADV_POPULATE_WRITE);
  }
#endif
}

}  // namespace dimwise::DIMWISE_TARGET
