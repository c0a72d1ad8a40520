// The numbers that the tilings use to size their work, each with its reason on an H100 (132 SMs, 3
// TB/s). They are never read from the card, since they decide the order of additions and so the
// bits of a result.
//
// benchmarks/gpu_tuner.py tries the values that follow each "sweep:".
#pragma once

#include <cstdint>

namespace dimwise::DIMWISE_TARGET {

inline constexpr int kWarp = 32;
inline constexpr int kMaxBlockThreads = 256;
// The most shared memory that the oldest supported cards give a block. With its padding, a tile
// takes up to twice tile_bytes.
inline constexpr int kMostSharedBytes = 64 << 10;

// The blocks of kMaxBlockThreads that must fit an SM. Three leave each thread 80 registers.
inline constexpr int kResidentBlocks = 3;

struct Tuning {
  int64_t block_threads;     // a power of two, from a warp to kMaxBlockThreads
  int64_t tile_bytes;        // the bytes that a block loads before it waits; six tiles fit an SM
  int64_t light_tile_bytes;  // tile_bytes for kernels whose threads merge nothing
  int64_t strip_columns;     // the width of a reduction's tile of long columns: 256 bytes of floats
  int64_t run_bytes;         // the least that a reduction's tile takes of a long row
  int64_t enough_blocks;     // the blocks that fill the card once
  int64_t row_blocks;        // blocks to reduce rows with: four waves, so the last costs little
  int64_t column_blocks;     // blocks to reduce columns with: one wave, as each leaves many states
  int64_t reduce_share;      // the elements that pay for a thread's merge, per 8 bytes of state
  int64_t least_share;       // the fewest elements for a thread while the card is not full
  int64_t streamed_share;    // the packs of a streamed row that pay for merging a small state
  int64_t enough_lines;      // A scan with fewer blocks than this cuts its lines into parts.
  int64_t enough_chains;     // With this many groups of tiles, a chained look-back fills the card.
};

inline constexpr Tuning kTuning{
    .block_threads = 128,       // sweep: 64 128 256
    .tile_bytes = 32768,        // sweep: 16384 24576 32768
    .light_tile_bytes = 16384,  // sweep: 8192 16384 32768
    .strip_columns = 64,        // sweep: 32 64 128
    .run_bytes = 512,           // sweep: 256 512 1024 2048
    .enough_blocks = 768,       // sweep: 384 768 1536 3072
    .row_blocks = 3168,         // sweep: 792 1584 3168 6336
    .column_blocks = 792,       // sweep: 396 792 1584 3168
    .reduce_share = 12,         // sweep: 6 12 24 48
    .least_share = 16,          // sweep: 4 8 16 32
    .streamed_share = 32,       // sweep: 8 16 32 64
    .enough_lines = 768,        // sweep: 256 512 768 4096
    .enough_chains = 128,       // sweep: 64 128 256
};

// Only the tuner and the tests change these numbers, from outside the library.
inline Tuning tuned_numbers = kTuning;
inline const Tuning& tuning() { return tuned_numbers; }

}  // namespace dimwise::DIMWISE_TARGET
