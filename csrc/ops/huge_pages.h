// Page faults cost more than most kernels, so a large new CPU result is put on huge pages.
#pragma once

#include <ATen/core/Tensor.h>

namespace dimwise {

// The allocator for a new CPU result of this size.
c10::Allocator* result_allocator(size_t bytes);

void advise_huge_pages(const at::Tensor& result);

}  // namespace dimwise
