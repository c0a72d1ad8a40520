// Chooses the teams and tiles of rescan.h's two kernels, from the layout alone.
#pragma once

#include "cuda/scan/look_back.h"

namespace dimwise::DIMWISE_TARGET {

// Each block takes one tile. If a line has several, they look back, and a team is a whole block.
struct RescanTiling : Tiling {
  static constexpr int kLeastStretch = 3;  // Fewer steps are not worth another thread.
  static constexpr int kMostStretch = 47;  // A thread marks some of its steps in a 64-bit word.

  int stretch = 1;          // the number of adjacent steps that a thread takes
  LookBackShape look_back;  // look_back.parts is 0 if there is no look-back

  RescanTiling() = default;
  // A thread takes up to `share` steps, which is odd. A slice takes `carry_bytes` of scratch for
  // each tile but its first, and `box_bytes` for each mailbox. Narrower strips make longer tiles,
  // so the strips narrow until all that is within `scratch_bytes`.
  __attribute__((noinline)) RescanTiling(const Layout& layout, int share, int64_t carry_bytes,
                                         int64_t box_bytes, int64_t scratch_bytes) {
    const int64_t steps = layout.size(kSteps);
    const int columns = ceil_log2(layout.size(kColumns));
    for (int strip_bits = ceil_log2(kWarp);; --strip_bits) {
      const int depth_bits =
          min(ceil_log2(ceil_div(steps, share)), block_bits() - min(columns, strip_bits));
      use_teams(layout, {min(columns, block_bits() - depth_bits), depth_bits});
      const int64_t tiles = ceil_div(steps, int64_t{teams.depth()} * share);
      // An odd stretch starts each of a warp's threads in a bank of its own.
      stretch = int(ceil_div(steps, tiles * teams.depth())) | 1;
      tile[kSteps] = int(min(steps, int64_t{teams.depth()} * stretch));
      cut_into(layout, count_of(layout, kSteps));
      const int64_t bytes = (parts - 1) * carry_bytes + look_back.boxes() * box_bytes;
      if (parts == 1 || strip_bits == 0 || bytes * layout.slices() <= scratch_bytes) break;
    }
    if (parts == 1) fill(layout, share);
    settle(layout);
  }

  // The tiling that totals all tiles of each line but its last, 2^bits of them in each block.
  RescanTiling joined(const Layout& layout, int bits) const {
    RescanTiling wide = *this;
    wide.stretch <<= bits;
    wide.tile[kSteps] = int(min(parts - 1, int64_t{1} << bits) * tile[kSteps]);
    wide.cut_into(layout, ceil_div(parts - 1, 1 << bits));
    wide.settle(layout);
    return wide;
  }

  // The number of states for which a kernel must reserve the start of its shared memory.
  int states_in_shared_memory() const {
    return max(exchanged_states(teams), parts > 1 ? look_back.exchanged_states(teams) : 0);
  }

 private:
  void cut_into(const Layout& layout, int64_t tiles) {
    parts = tiles, look_back = {};
    if (parts == 1) return;
    look_back = groups(layout) >= tuning().enough_chains ? LookBackShape::chain(parts)
                                                         : LookBackShape::tree(parts, teams);
  }
};

}  // namespace dimwise::DIMWISE_TARGET
