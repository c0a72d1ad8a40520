// Provides the memory for large CPU results, whose page faults cost more than most kernels do. A
// large new result is put on huge pages, and when it is freed, its pages are kept for the next
// result of that size. Kept pages are marked with MADV_FREE, so the system takes them back as soon
// as it is short of memory.
#pragma once

#include <ATen/core/Tensor.h>

namespace dimwise {

// Returns the allocator for a new CPU result of this size. A custom CPU allocator is respected.
c10::Allocator* result_allocator(size_t bytes);

// Returns all kept pages to the system.
void drop_spare_pages();

// These ask the system to back the memory with huge pages, if it is large enough to gain from them.
void advise_huge_pages(const at::Tensor& result);
void advise_huge_pages(void* start, size_t bytes);

}  // namespace dimwise
