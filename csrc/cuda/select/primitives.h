// What selection needs from CUDA beyond platform.h and votes.h: integer atomics, and launches whose
// blocks have a size of their own. Without nvcc, the tests' emulator supplies the same functions.
//
// Selection is exact, so its results do not depend on how the work is shared. Unlike the other
// engines, it may therefore size its blocks by the card's shared memory.
#pragma once

#include "cuda/votes.h"

namespace dimwise::DIMWISE_TARGET::selection {

inline constexpr int kLargeBlockThreads = 512;

struct Grid {
  int64_t blocks;
  int threads;
  int64_t shared_bytes;
};

}  // namespace dimwise::DIMWISE_TARGET::selection

#ifdef __CUDACC__

// Declares a kernel of up to kLargeBlockThreads, each with at most 64 registers.
#define DIMWISE_LARGE_KERNEL __global__ void __launch_bounds__(kLargeBlockThreads, 2)

namespace dimwise::DIMWISE_TARGET::selection {

// These atomics are relaxed, and take addresses in shared or global memory.
__device__ __forceinline__ uint32_t atomic_add(uint32_t* to, uint32_t x) {
  return atomicAdd(to, x);
}
__device__ __forceinline__ void atomic_add(uint64_t* to, uint64_t x) {
  atomicAdd(reinterpret_cast<unsigned long long*>(to), x);
}
__device__ __forceinline__ void atomic_max(uint32_t* to, uint32_t x) {
  // Atomics on one address take turns, whereas loads of it do not.
  if (*static_cast<volatile uint32_t*>(to) < x) atomicMax(to, x);
}
__device__ __forceinline__ void atomic_max(uint64_t* to, uint64_t x) {
  atomicMax(reinterpret_cast<unsigned long long*>(to), x);
}

// The most shared memory that a block takes. Two such blocks fit an H100's SM.
inline int most_shared_bytes() {
  int device = 0, bytes = kMostSharedBytes;
  cudaGetDevice(&device);
  cudaDeviceGetAttribute(&bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device);
  return min(bytes, 99 << 10);
}

template <class Job>
void launch(void (*kernel)(Job), const Grid& grid, const Job& job, void* stream) {
  static_assert(sizeof job <= 4096, "more than older cards take as a kernel's parameters");
  if (grid.blocks > INT32_MAX)
    throw std::runtime_error("dimwise: too many blocks for one CUDA launch");
  if (grid.shared_bytes > 48 << 10)  // A kernel must opt in to more than 48 KiB.
    cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, most_shared_bytes());
  kernel<<<unsigned(grid.blocks), unsigned(grid.threads), size_t(grid.shared_bytes),
           static_cast<cudaStream_t>(stream)>>>(job);
  check_launch();
}

}  // namespace dimwise::DIMWISE_TARGET::selection

#else
#include "emulator/select_primitives.h"
#endif
