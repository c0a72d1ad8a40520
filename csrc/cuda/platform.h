// All that the kernels need from CUDA beyond its keywords. The tests' emulator supplies the same.
#pragma once

#ifdef __CUDACC__

#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

#include "cuda/tuning.h"
#include "simd/lanes.h"

#define DIMWISE_KERNEL __global__ void __launch_bounds__(kMaxBlockThreads, kResidentBlocks)
#define DIMWISE_SHARED(Type, name) __shared__ Type name
#define DIMWISE_NO_UNROLL _Pragma("unroll 1")
// Marks a branch that some test must reach.
#define DIMWISE_PATH(name) ((void)0)

namespace dimwise::DIMWISE_TARGET {

inline const Tuning& tuning() { return kTuning; }

// The value that another lane of the warp passes. Every lane must call it.
template <class T>
__device__ __forceinline__ T shuffle(const T& value, int lane) {
  struct Words {
    uint32_t word[sizeof(T) / 4];
  };
  Words words = bit_cast<Words>(value);
#pragma unroll
  for (uint32_t& word : words.word) word = __shfl_sync(~0u, word, lane);
  return bit_cast<T>(words);
}

inline __attribute__((noinline)) void check_launch() {
  if (const cudaError_t error = cudaGetLastError(); error != cudaSuccess) {
    throw std::runtime_error(std::string("dimwise: a CUDA launch failed: ") +
                             cudaGetErrorString(error));
  }
}

template <class Job>
void launch(void (*kernel)(Job), int64_t blocks, const Job& job, void* stream) {
  static_assert(sizeof job <= 4096, "more than older cards take as a kernel's parameters");
  if (blocks > INT32_MAX) throw std::runtime_error("dimwise: too many blocks for one CUDA launch");
  kernel<<<unsigned(blocks), tuning().block_threads, 0, static_cast<cudaStream_t>(stream)>>>(job);
  check_launch();
}

}  // namespace dimwise::DIMWISE_TARGET

#else
#include "emulator/platform.h"
#endif
