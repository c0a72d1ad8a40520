// Chooses the teams, tile and parts of a tiled reduction, from its layout alone.
#pragma once

#include <numeric>

#include "cuda/memory/transfer.h"

namespace dimwise::DIMWISE_TARGET {

// A slice has one run of steps for each index of the other reduced axes. Its tiles are numbered
// consecutively through all of those runs.
struct ReduceTiling : Tiling {
  int64_t run_tiles = 1, slice_tiles = 1, part_tiles = 1;
  bool is_per_thread = false;  // whether each slice lies in one tile and is reduced by one thread
  // align_to_sectors() sets these three.
  int class_bits = 0, sector_mask = 0;
  Axis rows{};

  ReduceTiling() = default;
  // Each element takes `bytes` of shared memory.
  __attribute__((noinline)) ReduceTiling(const Layout& layout, int64_t runs, int64_t bytes,
                                         int64_t state_bytes) {
    // An accumulator takes in this many elements in one unrolled pass.
    constexpr int kBatch = 8;
    const Tuning& tuned = tuning();
    const int64_t steps = layout.size(kSteps), length = steps * runs;
    int share = elements_per_thread(bytes);
    // A tile may grow by an eighth, if it then holds a whole run.
    const auto holds_run = [&] { return steps <= int64_t{teams.depth()} * (share + share / 8); };

    const int widest = holds_run() ? block_bits() : ceil_log2(tuned.strip_columns);
    use_teams(layout, {std::min({ceil_log2(layout.size(kColumns)), widest, block_bits()}), 0});
    // The team deepens while the card is not full. Unless the tile holds a whole run, it also
    // deepens if its reads are short, its threads can afford a merge, or teams are idle.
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
    is_per_thread = steps > 0 && slice_tiles == 1 && teams.depth() == 1;
    // Short slices need the most padding, so their tile is filled to only three quarters.
    if (is_per_thread) fill(layout, elements_per_thread(bytes) * 3 / 4);

    // The states of one slice's parts must fit the shared memory of the block that merges them, and
    // those of all slices must fit the scratch memory.
    constexpr int64_t kSliceBytes = 48 << 10;
    const int64_t wanted = tile[kColumns] < kWarp / 4 ? tuned.row_blocks : tuned.column_blocks;
    part_tiles = cut(layout, slice_tiles,
                     std::min({wanted, groups(layout) * (kSliceBytes / state_bytes),
                               kScratchBytes / (state_bytes * tile[kColumns] * tile[kLines])}));
    settle(layout);
  }

  // Aligns strips of columns to 32-byte sectors, for a tensor whose rows start inside sectors.
  // Otherwise each strip would share its first and last sector with its neighbours.
  //
  // With a row pitch of p bytes, rows start at the same offset in a sector if their numbers are
  // equal modulo 32 / gcd(p, 32). So each part takes the rows of one such class, and shifts its
  // strips by that offset. The layout's steps become those of one class, and `rows` keeps the
  // original axis.
  __attribute__((noinline)) void align_to_sectors(Layout& layout, int64_t state_bytes) {
    const int64_t bytes = size_of(layout.operands[kInput].dtype);
    Axis& steps = layout.axes[kSteps];
    const int64_t classes = kSectorBytes / std::gcd(steps.stride[kInput] * bytes, kSectorBytes);
    if (steps.size == 0 || classes == 1 || classes > 2 * parts || slice_tiles != run_tiles ||
        layout.axes[kColumns].stride[kInput] != 1 || count_of(layout, kColumns) == 1 ||
        tile[kColumns] * bytes < kSectorBytes || steps.size < classes * tile[kSteps] ||
        layout.slices() * classes * state_bytes > kScratchBytes)
      return;
    rows = steps, class_bits = ceil_log2(classes), sector_mask = int(kSectorBytes / bytes) - 1;
    steps = {ceil_div(rows.size, classes), moved({}, rows, classes)};
    run_tiles = slice_tiles = count_of(layout, kSteps);
    part_tiles = ceil_div(run_tiles, max(parts / classes, int64_t{1}));
    parts = ceil_div(run_tiles, part_tiles) * classes;
    Layout shifted = layout;
    shifted.axes[kColumns].size += sector_mask;
    settle(shifted);
  }

  // Moves a block to the rows of its class and to its shifted strip. Returns the number of rows.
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
