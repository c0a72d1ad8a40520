// Page faults cost more than most kernels. So a large new CPU result is put on huge pages, and when
// it is freed its pages are kept for the next result of that size. They are marked as free, so the
// system takes them back as soon as it is short of memory.
#pragma once

#include <ATen/core/Tensor.h>

namespace dimwise {

// The allocator for a new CPU result of this size.
c10::Allocator* result_allocator(size_t bytes);

// Gives all pages that are kept back to the system.
void drop_spare_pages();

void advise_huge_pages(const at::Tensor& result);
void advise_huge_pages(void* start, size_t bytes);

}  // namespace dimwise
