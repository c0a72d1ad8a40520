// Chooses the teams and tile of a stencil or a map, from its layout. Each block takes one tile.
#pragma once

#include "cuda/memory/transfer.h"

namespace dimwise::DIMWISE_TARGET {

struct StencilTiling : Tiling {
  bool aligns_results = false;  // whether teams shift, so that each warp writes whole sectors
  bool is_sideways = false;     // whether a team runs across the columns of one step

  StencilTiling() = default;
  // Each element takes `bytes` of shared memory, and each slice takes `slice_bytes` more. A tile
  // holds up to `halo` more steps than it has results.
  __attribute__((noinline)) StencilTiling(const Layout& layout, int64_t bytes, int halo,
                                          int64_t slice_bytes = 0) {
    // Fewer results for each thread are not worth another block, even on an empty card.
    constexpr int kLeastShare = 2;
    const int64_t steps = layout.size(kSteps), results = steps * layout.slices();
    const int share =
        int(clamp(results / (tuning().enough_blocks * tuning().block_threads), int64_t{kLeastShare},
                  int64_t{max(light_elements_per_thread(bytes), kLeastShare + 0)}));
    // If the input's fastest axis is the lines, a tile needs many lines for its reads to coalesce.
    const int64_t across = spacing(layout.axes[kLines], kInput);
    const bool is_transposed = across < spacing(layout.axes[kColumns], kInput) &&
                               across < spacing(layout.axes[kSteps], kInput);

    // Results go straight to global memory, so a team is normally at least a warp, whose writes
    // then coalesce. But a map's thread has a setup cost for each slice. So if a map's rows are
    // whole sectors, a team may be as small as one sector.
    const int64_t result_bytes = size_of(layout.operands[kResult].dtype);
    const bool has_small_teams =
        slice_bytes > 0 && layout.axes[kSteps].stride[kResult] == 1 &&
        layout.axes[kLines].stride[kResult] * result_bytes % kSectorBytes == 0;
    const int64_t least_team =
        has_small_teams ? max(kSectorBytes / result_bytes, int64_t{8}) : kWarp;
    const int widest = is_transposed ? ceil_log2(kWarp) : block_bits();
    use_teams(layout, {min(ceil_log2(layout.size(kColumns)), widest), 0});
    while (can_deepen() && teams.depth() < steps) {
      const bool has_more = !is_transposed && int64_t{teams.depth()} * share < steps;
      if (teams.threads() >= least_team && !has_more && !has_idle_teams(layout)) break;
      deepen(layout);
    }
    const int64_t longest = int64_t{teams.depth()} * (is_transposed ? min(share, 4) : share);
    tile[kSteps] =
        int(min(steps, round_up(ceil_div(steps, ceil_div(steps, longest)), teams.depth())));
    parts = count_of(layout, kSteps);
    tile[kSteps] += halo;
    const int filled = min(share, light_elements_per_thread(bytes + slice_bytes / tile[kSteps]));
    if (is_transposed) {
      fill(layout, filled, kLines);
    } else if (parts == 1) {
      fill(layout, filled);
    }
    tile[kSteps] -= halo;
    settle(layout);
  }

  // Aligns the writes of a stencil whose rows of results start inside sectors. Otherwise two warps
  // would each write part of every sector at which they meet. Aligning needs a team that takes a
  // long run of one row, so for wide columns the teams turn sideways.
  __attribute__((noinline)) void align_results(const Layout& layout, int64_t bytes, int halo) {
    const auto is_dense = [&](TileAxis axis) { return layout.axes[axis].stride[kResult] == 1; };
    if (size_of(layout.operands[kResult].dtype) > 4) return;
    const int64_t pitch =
        layout.axes[kSteps].stride[kResult] * size_of(layout.operands[kResult].dtype);
    aligns_results = is_dense(kSteps) && teams.depth() >= kWarp;

    constexpr int kStagedSteps = 16;  // includes the halo, which is then a small share of a tile
    const int64_t widest = tuning().tile_bytes / (bytes * kStagedSteps),
                  columns = layout.size(kColumns);
    if (!is_dense(kColumns) || pitch % kSectorBytes == 0 || columns < widest / 2 ||
        layout.size(kSteps) * layout.slices() < tuning().enough_blocks * widest * kStagedSteps)
      return;
    aligns_results = is_sideways = true;
    teams = {0, ceil_log2(kWarp)};
    tile = {int(ceil_div(columns, ceil_div(columns, widest))),
            int(min(layout.size(kSteps), int64_t{kStagedSteps - halo})), 1};
    next_slice = {0, 0, int(tuning().block_threads) / kWarp};
    turns = int(ceil_div(tile[kSteps], next_slice[kLines]));
    parts = count_of(layout, kSteps);
    settle(layout);
  }
};

}  // namespace dimwise::DIMWISE_TARGET
