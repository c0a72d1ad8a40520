// CUDA's keywords and csrc/cuda/platform.h, on top of the emulator.
#pragma once

// Forced inlining and unrolling change no result, and would triple the time to compile.
#define DIMWISE_INLINE inline
#define DIMWISE_OUTLINE
#define DIMWISE_UNROLL
#define DIMWISE_NO_UNROLL

#include <stdexcept>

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
// NOLINTEND(bugprone-reserved-identifier)

#define DIMWISE_KERNEL(resident) void
// For simd/rough.h, which this header must come before.
#define DIMWISE_ROUGH(name, instruction, exact) \
  inline float name(float x) { return simt::instruction(x); }

#ifdef SIMT_COUNT_PATHS
#define DIMWISE_PATH(name) [[maybe_unused]] static const bool reached = record_path(name)
#else
#define DIMWISE_PATH(name) ((void)0)
#endif

namespace dimwise::DIMWISE_TARGET {

bool record_path(const char* name);

// Small blocks and a small card, so that small inputs reach every path.
inline constexpr Tuning kSmallTuning{.block_threads = 64,
                                     .tile_bytes = 2048,
                                     .light_tile_bytes = 2048,
                                     .strip_columns = 32,
                                     .run_bytes = 64,
                                     .enough_blocks = 4,
                                     .row_blocks = 6,
                                     .column_blocks = 4,
                                     .reduce_share = 4,
                                     .least_share = 4,
                                     .streamed_share = 8,
                                     .enough_lines = 4,
                                     .enough_chains = 3};

inline char* shared_memory() { return simt::shared_memory(); }

template <class Word>
void copy_async(Word* to, const Word* from) {
  const Word word = *from;
  *to = word;  // for the sanitizers to see
  simt::delay_write(to, sizeof word);
}
inline void wait_for_copies() { simt::finish_writes(); }

inline void fail(const char* message) { simt::fail(message); }

inline void clear(void* memory, size_t bytes, void* /*stream*/) { simt::clear(memory, bytes); }

template <class T>
T shuffle(const T& value, int lane) {
  uint32_t words[sizeof(T) / 4];
  memcpy(words, &value, sizeof(T));
  simt::shuffle(words, sizeof(T) / 4, lane);
  return bit_cast<T>(words);
}

// If set, it gets each launch in place of the emulator.
using Diversion = void (*)(const void* kernel, unsigned blocks, unsigned threads,
                           unsigned shared_bytes, const void* job);
inline Diversion diversion;

template <class Job>
void launch(void (*kernel)(Job), int64_t blocks, int shared_bytes, const Job& job, void* /*stream*/,
            int64_t threads = tuning().block_threads) {
  static_assert(sizeof(Job) <= 4096, "CUDA's limit on a kernel's parameters");
  if (shared_bytes > kMostSharedBytes)
    throw std::runtime_error("more shared memory than a launch may have");
  const simt::Grid grid{unsigned(blocks), unsigned(threads), unsigned(shared_bytes)};
  const void* const address = reinterpret_cast<void*>(kernel);
  const simt::MonitoredLaunch monitored(address, grid);
  if (diversion) return diversion(address, grid.blocks, grid.threads, grid.shared_bytes, &job);
  if (monitored.runs) simt::launch(grid, [&] { kernel(job); });
}

}  // namespace dimwise::DIMWISE_TARGET
