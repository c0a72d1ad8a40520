// csrc/cuda/select/primitives.h, on top of the emulator. Its card has the shared memory of a T4.
#pragma once

#include <atomic>

#include "emulator/simt.h"

#define DIMWISE_LARGE_KERNEL void

namespace dimwise::DIMWISE_TARGET::selection {

// No thread waits for these, so they need not let others run.
template <class T>
T atomic_add(T* to, std::type_identity_t<T> x) {
  return std::atomic_ref(*to).fetch_add(x, std::memory_order_relaxed);
}
template <class T>
void atomic_max(T* to, std::type_identity_t<T> x) {
  const std::atomic_ref atomic(*to);
  atomic.store(max(atomic.load(std::memory_order_relaxed), x), std::memory_order_relaxed);
}

inline int most_shared_bytes() { return kMostSharedBytes; }

template <class Job>
void launch(void (*kernel)(Job), const Grid& grid, const Job& job, void* stream) {
  DIMWISE_TARGET::launch(kernel, grid.blocks, int(grid.shared_bytes), job, stream, grid.threads);
}

}  // namespace dimwise::DIMWISE_TARGET::selection
