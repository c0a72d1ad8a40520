// Chooses the teams, tile and parts of a scan's adjoint, from its layout alone.
#pragma once

#include "core/scan_adjoint.h"
#include "cuda/scan/look_back.h"

namespace dimwise::DIMWISE_TARGET {

// Whether the second gradient is summed along an axis.
inline bool is_summed(const Layout& layout, const Axis& axis) {
  return layout.operands[kSecondOutput].data && axis.size > 1 && axis.stride[kSecondOutput] == 0;
}

// Every tile starts at a checkpoint. A block takes all the tiles of its lines, from the last to the
// first. If lines are too few to fill the card, each tile has its own block and looks back.
struct AdjointTiling : Tiling {
  static constexpr int kMostFreeRounds = 64;
  static constexpr int kLeastStretch = 4;  // Fewer steps are not worth another thread.
  static constexpr int kMostStretch = 63;  // A thread marks its skipped steps in one 64-bit word.

  int stretch = 1;  // the number of adjacent steps that a thread takes in a tile
  int tiles_in_part = 1;
  LookBackShape look_back;  // look_back.parts is 0 if there is no look-back

  // For a summed gradient, each block leaves partial sums for another launch. To keep those few, a
  // block takes several tiles that add to the same sums, one in each round. `blocks` is a tiling
  // whose tile spans all the rounds of a block.
  Tiling blocks;
  int rounds = 1;
  Box next_round{};

  AdjointTiling() = default;
  // A thread takes about `share` steps of a tile, and a mailbox takes `box_bytes`. Mailboxes and
  // partial sums may each take `scratch_bytes`.
  __attribute__((noinline)) AdjointTiling(const Layout& layout, int share, int64_t box_bytes,
                                          int64_t scratch_bytes, bool has_sums) {
    const Tuning& tuned = tuning();
    // Narrow strips make long tiles, which need fewer mailboxes. Wide strips leave fewer partial
    // sums, if the columns are summed.
    for (int strip_bits = is_summed(layout, layout.axes[kColumns]) ? 5 : 4;; --strip_bits) {
      shape(layout, strip_bits, share);
      const int64_t tiles = count_of(layout, kSteps);
      if (tiles == 1 && !has_sums) fill(layout, share);
      blocks = *this;
      if (has_sums) share_sums(layout, scratch_bytes);
      tiles_in_part = int(tiles), look_back = {};
      const int64_t groups = blocks.groups(layout);
      if (tiles == 1 || groups >= tuned.enough_lines) break;

      blocks.parts = tiles, tiles_in_part = 1;
      look_back = groups >= tuned.enough_chains ? LookBackShape::chain(tiles)
                                                : LookBackShape::tree(tiles, teams);
      if (strip_bits == 0 || look_back.boxes() * layout.slices() * box_bytes <= scratch_bytes)
        break;
    }
    blocks.settle(layout);
  }

 private:
  void shape(const Layout& layout, int strip_bits, int share) {
    const int64_t steps = layout.size(kSteps);
    const int columns = ceil_log2(layout.size(kColumns));
    const int deepest =
        max(block_bits() - min(columns, strip_bits), ceil_log2(ceil_div(kCheckpointSteps, share)));
    const int depth_bits = min(ceil_log2(ceil_div(steps, share)), deepest);
    use_teams(layout, {min(columns, block_bits() - depth_bits), depth_bits});

    const int64_t room = int64_t{teams.depth()} * share;
    tile[kSteps] = int(min(steps, room));
    if (steps > room) {
      const int64_t tiles = ceil_div(steps, room / kCheckpointSteps * kCheckpointSteps);
      tile[kSteps] = int(round_up(ceil_div(steps, tiles), kCheckpointSteps));
    }
    // An odd stretch starts each of a warp's threads in a bank of its own.
    stretch = int(ceil_div(tile[kSteps], teams.depth())) | (teams.width() < kWarp);
  }

  // Chooses the rounds, so that the partial sums fit `scratch_bytes`.
  void share_sums(const Layout& layout, int64_t scratch_bytes) {
    const TileAxis axis = is_summed(layout, layout.axes[kLines]) ? kLines : kColumns;
    next_round = {}, rounds = 1;
    if (!is_summed(layout, layout.axes[axis])) return;
    int64_t sums = layout.repeats();
    for (const TileAxis each : {kColumns, kSteps, kLines})
      sums *= is_summed(layout, layout.axes[each]) ? count_of(layout, each) : layout.size(each);
    // Further rounds still save traffic, so take them while enough blocks remain to fill the card.
    const int64_t needed = ceil_div(sums * int64_t{sizeof(double)}, scratch_bytes);
    const int64_t affordable =
        min(groups(layout) / tuning().enough_lines, int64_t{kMostFreeRounds});
    rounds = int(min(max(needed, affordable), count_of(layout, axis)));
    next_round[axis] = tile[axis];
    blocks.tile[axis] *= rounds;
  }
};

}  // namespace dimwise::DIMWISE_TARGET
