// Chooses the teams, tile and parts of a scan's adjoint, from its shape alone.
#pragma once

#include "core/scan_adjoint.h"
#include "cuda/scan/look_back.h"

namespace dimwise::DIMWISE_TARGET {

// Whether the second gradient is summed along an axis.
inline bool is_summed(const Layout& layout, const Axis& axis) {
  return layout.operands[kSecondOutput].data && axis.size > 1 && axis.stride[kSecondOutput] == 0;
}

// Every tile starts at a checkpoint. A block takes all the tiles of its lines, last first, unless
// lines are so few that each tile needs a block and a look-back.
struct AdjointTiling : Tiling {
  static constexpr int kMostFreeRounds = 64;
  static constexpr int kLeastStretch = 4;  // fewer steps are not worth another thread
  static constexpr int kMostStretch = 63;  // a thread marks its skipped steps in one word

  int stretch = 1;  // a thread's adjacent steps in a tile
  int tiles_in_part = 1;
  LookBackShape look_back;  // has no parts unless it is used

  // A summed gradient leaves partial sums for another launch. To keep those few, a block takes
  // several tiles that share them, in rounds, and `blocks` has the box of all its rounds.
  Tiling blocks;
  int rounds = 1;
  Box next_round{};

  AdjointTiling() = default;
  // A thread takes about `share` steps of a tile, and a mailbox takes `box_bytes`. Mailboxes and
  // partial sums may each take `scratch_bytes`.
  __attribute__((noinline)) AdjointTiling(const Layout& layout, int share, int64_t box_bytes,
                                          int64_t scratch_bytes, bool has_sums) {
    const Tuning& tuned = tuning();
    // Narrow strips make long tiles, which need fewer mailboxes. Wide ones leave fewer sums.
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
    const int columns = log2_above(layout.size(kColumns));
    const int deepest =
        max(block_bits() - min(columns, strip_bits), log2_above(ceil_div(kCheckpointSteps, share)));
    const int depth_bits = min(log2_above(ceil_div(steps, share)), deepest);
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

  void share_sums(const Layout& layout, int64_t scratch_bytes) {
    const TileAxis axis = is_summed(layout, layout.axes[kLines]) ? kLines : kColumns;
    next_round = {}, rounds = 1;
    if (!is_summed(layout, layout.axes[axis])) return;
    int64_t sums = layout.repeats();
    for (const TileAxis each : {kColumns, kSteps, kLines})
      sums *= is_summed(layout, layout.axes[each]) ? count_of(layout, each) : layout.size(each);
    // More rounds than memory demands still save traffic, while enough blocks are left.
    const int64_t needed = ceil_div(sums * int64_t{sizeof(double)}, scratch_bytes);
    const int64_t affordable =
        min(groups(layout) / tuning().enough_lines, int64_t{kMostFreeRounds});
    rounds = int(min(max(needed, affordable), count_of(layout, axis)));
    next_round[axis] = tile[axis];
    blocks.tile[axis] *= rounds;
  }
};

}  // namespace dimwise::DIMWISE_TARGET
