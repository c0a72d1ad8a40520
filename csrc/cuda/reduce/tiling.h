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
  __attribute__((noinline)) ReduceTiling(const Layout& layout, int64_t runs, int64_t bytes) {
    // Fewer are not worth another thread, even on an empty card.
    constexpr int kLeastShare = 4;
    // An accumulator takes in this many elements in one unrolled pass.
    constexpr int kBatch = 8;
    const Tuning& tuned = tuning();
    const int share = share_of_tile(bytes);
    const int64_t steps = layout.size(kSteps), length = steps * runs;

    const int widest = steps <= share ? block_bits() : log2_above(tuned.strip_bytes / bytes);
    use_teams(layout, {std::min({log2_above(layout.size(kColumns)), widest, block_bits()}), 0});
    while (can_deepen()) {
      const int64_t deeper = 2 * teams.depth(), taken = int64_t{teams.depth()} * share;
      const bool has_more = taken < steps;
      const bool is_scattered = has_more && taken * teams.width() * bytes < tuned.run_bytes;
      const bool can_afford = has_more && length / deeper >= tuned.reduce_share;
      const bool is_sparse = groups(layout) < tuned.enough_blocks && steps >= kLeastShare * deeper;
      if (!is_scattered && !can_afford && !is_sparse && !(has_more && has_idle_teams(layout)))
        break;
      deepen(layout);
    }

    run_tiles = max(ceil_div(steps, int64_t{teams.depth()} * share), int64_t{1});
    const int64_t even =
        round_up(ceil_div(steps, run_tiles), teams.depth() * min(share, kBatch + 0));
    tile[kSteps] = int(std::min({even, steps, int64_t{teams.depth()} * share}));
    if (steps > 0) run_tiles = count_of(layout, kSteps);
    slice_tiles = run_tiles * runs;
    is_solo = steps > 0 && slice_tiles == 1 && teams.depth() == 1;
    if (is_solo) fill(layout, share);
    part_tiles = cut(layout, slice_tiles);
    settle(layout);
  }
};

}  // namespace dimwise::DIMWISE_TARGET
