// Chooses a reduction's teams, tile and parts, from its shape alone.
#pragma once

#include "cuda/tiling.h"

namespace dimwise::DIMWISE_TARGET {

// A slice is one run of steps for each index of the other reduced axes. Its tiles are numbered
// through all of them.
struct ReduceTiling : Tiling {
  int64_t run_tiles = 1, slice_tiles = 1, part_tiles = 1;
  bool is_solo = false;  // each slice is one thread's, and lies in one tile

  ReduceTiling() = default;
  // Each element takes `bytes` of a tile.
  __attribute__((noinline)) ReduceTiling(const Layout& layout, int64_t runs, int64_t bytes,
                                         int64_t state_bytes) {
    // An accumulator takes in this many elements in one unrolled pass.
    constexpr int kBatch = 8;
    const Tuning& tuned = tuning();
    const int64_t steps = layout.size(kSteps), length = steps * runs;
    int share = share_of_tile(bytes);
    // A tile may grow a little, if it then holds a whole run.
    const auto holds_run = [&] { return steps <= int64_t{teams.depth()} * (share + share / 8); };

    const int widest = holds_run() ? block_bits() : log2_above(tuned.strip_columns);
    use_teams(layout, {std::min({log2_above(layout.size(kColumns)), widest, block_bits()}), 0});
    while (can_deepen()) {
      const int64_t deeper = 2 * teams.depth();
      const bool is_scattered = int64_t{teams.threads()} * share * bytes < tuned.run_bytes;
      const bool can_afford = length / deeper >= tuned.reduce_share * state_bytes / 8;
      const bool is_sparse =
          groups(layout) < tuned.enough_blocks && steps >= tuned.least_share * deeper;
      if (!is_sparse && (holds_run() || !(is_scattered || can_afford || has_idle_teams(layout))))
        break;
      deepen(layout);
    }
    if (holds_run()) share += share / 8;

    run_tiles = max(ceil_div(steps, int64_t{teams.depth()} * share), int64_t{1});
    const int64_t even =
        round_up(ceil_div(steps, run_tiles), teams.depth() * min(share, kBatch + 0));
    tile[kSteps] = int(std::min({even, steps, int64_t{teams.depth()} * share}));
    if (steps > 0) run_tiles = count_of(layout, kSteps);
    slice_tiles = run_tiles * runs;
    is_solo = steps > 0 && slice_tiles == 1 && teams.depth() == 1;
    if (is_solo) fill(layout, share_of_tile(bytes) * 3 / 4);  // short slices are padded most

    // A slice's parts have to fit the block that merges them, and all of them the scratch.
    constexpr int64_t kSliceBytes = 48 << 10, kScratchBytes = 8 << 20;
    const int64_t wanted = tile[kColumns] < kWarp / 4 ? tuned.row_blocks : tuned.column_blocks;
    part_tiles = cut(layout, slice_tiles,
                     std::min({wanted, groups(layout) * (kSliceBytes / state_bytes),
                               kScratchBytes / (state_bytes * tile[kColumns] * tile[kLines])}));
    settle(layout);
  }
};

}  // namespace dimwise::DIMWISE_TARGET
