// Every tuning number, each with its reason on an H100 (132 SMs, 3 TB/s). They never come from the
// card, since they decide a result's bits.
//
// benchmarks/gpu_tuner.py tries the values that follow each "sweep:".
#pragma once

#include <cstdint>

namespace dimwise::DIMWISE_TARGET {

inline constexpr int kWarp = 32;
inline constexpr int kMaxBlockThreads = 256;
// All that the oldest cards give a block. A tile takes up to twice tile_bytes, with its padding.
inline constexpr int kMostSharedBytes = 64 << 10;

// Blocks of kMaxBlockThreads that must fit an SM, which leaves each thread 80 registers.
inline constexpr int kResidentBlocks = 3;

struct Tuning {
  int64_t block_threads;     // a power of two, from a warp to kMaxBlockThreads
  int64_t tile_bytes;        // what a block asks memory for before it waits; six fit an SM
  int64_t light_tile_bytes;  // the same where threads merge nothing: smaller ones end sooner
  int64_t strip_columns;     // in a reduction's tile of long columns: two cache lines of floats
  int64_t run_bytes;         // the least that a reduction's tile takes of a long row
  int64_t enough_blocks;     // to fill the card once
  int64_t row_blocks;        // for a reduction of rows: four waves, so that the last costs little
  int64_t column_blocks;     // and of columns: one wave, since each part leaves a row of states
  int64_t reduce_share;      // elements that pay for a thread's merge, for 8 bytes of the state
  int64_t least_share;       // the same while the card is not full
  int64_t streamed_share;    // 16-byte packs of a streamed row that pay for merging a small state
  int64_t enough_lines;      // blocks of a scan, with fewer of which its lines are cut into parts
  int64_t enough_chains;     // of parts that each wait for the last, to keep memory busy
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

// Only the tuner and the tests change it, from outside the library.
inline Tuning tuned_numbers = kTuning;
inline const Tuning& tuning() { return tuned_numbers; }

}  // namespace dimwise::DIMWISE_TARGET
