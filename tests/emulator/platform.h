// CUDA's keywords and csrc/cuda/platform.h, on top of the emulator.
#pragma once

// Forced inlining and unrolling change no result, and would triple the time to compile.
#define DIMWISE_INLINE inline
#define DIMWISE_OUTLINE
#define DIMWISE_UNROLL
#define DIMWISE_UNROLL_ON_GPU
#define DIMWISE_NO_UNROLL

#include "cuda/tuning.h"
#include "emulator/simt.h"
#include "simd/lanes.h"

// NOLINTBEGIN(bugprone-reserved-identifier): they are CUDA's
#define __device__
#define __grid_constant__
#define __forceinline__ inline
#define threadIdx simt::position.thread
#define blockIdx simt::position.block
#define blockDim simt::position.block_size
#define gridDim simt::position.grid_size
#define __syncthreads simt::sync_block
#define __syncwarp simt::sync_warp
#define __ffs __builtin_ffs
// NOLINTEND(bugprone-reserved-identifier)

#define DIMWISE_KERNEL void
#define DIMWISE_SHARED(Type, name) \
  static const char name##_key{};  \
  Type& name = *static_cast<Type*>(simt::shared(&name##_key, sizeof(Type)))

#ifdef SIMT_COUNT_PATHS
#define DIMWISE_PATH(name) [[maybe_unused]] static const bool reached = record_path(name)
#else
#define DIMWISE_PATH(name) ((void)0)
#endif

namespace dimwise::DIMWISE_TARGET {

bool record_path(const char* name);

// Small blocks and a small card, so that small inputs reach every path.
inline constexpr Tuning kSmallTuning{
    .block_threads = 64, .enough_blocks = 16, .reduce_share = 16, .shortest_part = 1};
inline Tuning chosen_tuning = kSmallTuning;
inline const Tuning& tuning() { return chosen_tuning; }

template <class T>
T shuffle(const T& value, int lane) {
  uint32_t words[sizeof(T) / 4];
  memcpy(words, &value, sizeof(T));
  simt::shuffle(words, sizeof(T) / 4, lane);
  return bit_cast<T>(words);
}

// If set, it gets each launch in place of the emulator.
using Diversion = void (*)(const void* kernel, unsigned blocks, unsigned threads, const void* job);
inline Diversion diversion;

template <class Job>
void launch(void (*kernel)(Job), int64_t blocks, const Job& job, void* /*stream*/) {
  static_assert(sizeof(Job) <= 4096, "CUDA's limit on a kernel's parameters");
  const unsigned threads = tuning().block_threads;
  if (diversion) return diversion(reinterpret_cast<void*>(kernel), unsigned(blocks), threads, &job);
  simt::launch(unsigned(blocks), threads, [&] { kernel(job); });
}

}  // namespace dimwise::DIMWISE_TARGET
