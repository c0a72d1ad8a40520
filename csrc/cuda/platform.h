// Wraps all that the kernels need from CUDA beyond its keywords: shared memory, asynchronous
// copies, shuffles and launches. Without nvcc, the tests' emulator supplies the same functions.
#pragma once

#ifdef __CUDACC__

#include <cuda_pipeline_primitives.h>
#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

#include "cuda/tuning.h"
#include "simd/lanes.h"

// Declares a kernel of which `resident` blocks of kMaxBlockThreads must fit an SM. This bounds the
// registers that the compiler may give a thread.
#define DIMWISE_KERNEL(resident) __global__ void __launch_bounds__(kMaxBlockThreads, resident)
// Marks a branch that some test must reach.
#define DIMWISE_PATH(name) ((void)0)

// The system headers declare this function only if NDEBUG is not defined.
extern "C" __host__ __device__ void __assert_fail(const char*, const char*, unsigned,
                                                  const char*) noexcept;

namespace dimwise::DIMWISE_TARGET {

// The block's dynamic shared memory, whose size the launch gave.
__device__ __forceinline__ char* shared_memory() {
  extern __shared__ __align__(128) char block_memory[];
  return block_memory;
}

// Starts a copy from global to shared memory that uses no register. The data is there only after
// wait_for_copies().
template <class Word>
__device__ __forceinline__ void copy_async(Word* to, const Word* from) {
  __pipeline_memcpy_async(to, from, sizeof(Word));
}
// Waits for the calling thread's copies, and not for those of other threads.
__device__ __forceinline__ void wait_for_copies() {
  __pipeline_commit();
  __pipeline_wait_prior(0);
}

// Returns the `value` of another lane of the warp. Every lane must call this function.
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

// Raises a device-side assertion, which the host sees when it next synchronises.
__device__ __forceinline__ void fail(const char* message) {
  __assert_fail(message, __FILE__, __LINE__, "dimwise");
}

inline __attribute__((noinline)) void check_launch() {
  if (const cudaError_t error = cudaGetLastError(); error != cudaSuccess) {
    throw std::runtime_error(std::string("dimwise: a CUDA launch failed: ") +
                             cudaGetErrorString(error));
  }
}

inline void clear(void* memory, size_t bytes, void* stream) {
  cudaMemsetAsync(memory, 0, bytes, static_cast<cudaStream_t>(stream));
  check_launch();
}

template <class Job>
void launch(void (*kernel)(Job), int64_t blocks, int shared_bytes, const Job& job, void* stream) {
  static_assert(sizeof job <= 4096, "more than older cards take as a kernel's parameters");
  if (blocks > INT32_MAX) throw std::runtime_error("dimwise: too many blocks for one CUDA launch");
  if (shared_bytes > 48 << 10)  // A kernel must opt in to more than 48 KiB.
    cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kMostSharedBytes);
  kernel<<<unsigned(blocks), unsigned(tuning().block_threads), shared_bytes,
           static_cast<cudaStream_t>(stream)>>>(job);
  check_launch();
}

}  // namespace dimwise::DIMWISE_TARGET

#else
#include "emulator/platform.h"
#endif
