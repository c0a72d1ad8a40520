// Chooses a reduction's teams, tile and parts, from its shape alone.
#pragma once

#include <numeric>

#include "cuda/memory/transfer.h"

namespace dimwise::DIMWISE_TARGET {

// A slice is one run of steps for each index of the other reduced axes. Its tiles are numbered
// through all of them.
struct ReduceTiling : Tiling {
  int64_t run_tiles = 1, slice_tiles = 1, part_tiles = 1;
  bool is_solo = false;  // each slice is one thread's, and lies in one tile
  // See stagger().
  int class_bits = 0, sector_mask = 0;
  Axis rows{};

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
    constexpr int64_t kSliceBytes = 48 << 10;
    const int64_t wanted = tile[kColumns] < kWarp / 4 ? tuned.row_blocks : tuned.column_blocks;
    part_tiles = cut(layout, slice_tiles,
                     std::min({wanted, groups(layout) * (kSliceBytes / state_bytes),
                               kScratchBytes / (state_bytes * tile[kColumns] * tile[kLines])}));
    settle(layout);
  }

  // Where rows start inside sectors, every strip of a row would share its first and last sector
  // with its neighbours. But rows whose numbers are equal modulo some power of two start alike. So
  // each part takes rows of one such class, and shifts its strips to their sectors. The layout's
  // steps become those of a class, and `rows` keeps the true ones.
  __attribute__((noinline)) void stagger(Layout& layout, int64_t state_bytes) {
    const int64_t bytes = size_of(layout.operands[kInput].dtype);
    Axis& steps = layout.axes[kSteps];
    const int64_t classes = kSectorBytes / std::gcd(steps.stride[kInput] * bytes, kSectorBytes);
    if (steps.size == 0 || classes == 1 || classes > 2 * parts || slice_tiles != run_tiles ||
        layout.axes[kColumns].stride[kInput] != 1 || count_of(layout, kColumns) == 1 ||
        tile[kColumns] * bytes < kSectorBytes || steps.size < classes * tile[kSteps] ||
        layout.slices() * classes * state_bytes > kScratchBytes)
      return;
    rows = steps, class_bits = log2_above(classes), sector_mask = int(kSectorBytes / bytes) - 1;
    steps = {ceil_div(rows.size, classes), moved({}, rows, classes)};
    run_tiles = slice_tiles = count_of(layout, kSteps);
    part_tiles = ceil_div(run_tiles, max(parts / classes, int64_t{1}));
    parts = ceil_div(run_tiles, part_tiles) * classes;
    Layout shifted = layout;
    shifted.axes[kColumns].size += sector_mask;
    settle(shifted);
  }

  // Moves a block to its class's rows and its shifted strip, and returns how many rows those are.
  __device__ __forceinline__ int64_t shift_to_class(const Layout& layout, Assignment& mine) const {
    const int row = mine.part & ((1 << class_bits) - 1);
    mine.corner = moved(mine.corner, rows, row);
    const int64_t start = mine.column - (mine.corner[kInput] & sector_mask);
    const int64_t first = max(start, int64_t{0});
    mine.box[kColumns] = int(min(start + tile[kColumns], layout.size(kColumns)) - first);
    mine.corner = moved(mine.corner, layout.axes[kColumns], first - mine.column);
    mine.first_slice += first - mine.column;
    return ((rows.size - 1 - row) >> class_bits) + 1;
  }

 private:
  static constexpr int64_t kScratchBytes = 8 << 20;
};

}  // namespace dimwise::DIMWISE_TARGET
