// Every tuning number. None has been measured on a card: each has the reasoning that chose it, for
// an H100 (132 SMs, 3 TB/s). They never come from the card, since they decide a result's bits.
//
// benchmarks/gpu_tuner.py tries the values that follow each "sweep:".
#pragma once

#include <cstdint>

namespace dimwise::DIMWISE_TARGET {

inline constexpr int kWarp = 32;
// With more, the rows that cummax exchanges outgrow 48 KB of shared memory.
inline constexpr int kMaxBlockThreads = 256;  // sweep: 128 256

// Blocks that must fit an SM. Asking for one stops ptxas from spilling registers to fit more.
inline constexpr int kResidentBlocks = 1;  // sweep: 1 2 3 4

// Some 2 MB must be in flight to cover memory latency: 16 KB an SM, or 64 bytes from each of 256
// threads. So a thread asks for this many 16-byte packs before it uses any.
inline constexpr int kPacksInFlight = 4;  // sweep: 2 4 8

struct Tuning {
  int block_threads;      // a power of two, from a warp to kMaxBlockThreads
  int64_t enough_blocks;  // to fill the card; with fewer, lines are cut into parts
  int64_t reduce_share;   // elements a thread should take in before it pays for a merge
  int64_t shortest_part;  // in tiles
};

inline constexpr Tuning kTuning{
    .block_threads = kMaxBlockThreads,
    // About 8 an SM.
    .enough_blocks = 1024,  // sweep: 256 512 1024 2048 4096 8192
    // Five merges cost as much float64 arithmetic as 32 elements.
    .reduce_share = 64,  // sweep: 16 32 64 128 256
    .shortest_part = 2,  // sweep: 1 2 4 8
};

}  // namespace dimwise::DIMWISE_TARGET
