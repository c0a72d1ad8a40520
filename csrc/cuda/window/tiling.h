// Chooses the teams and tiles of a windowed call, from its layout and the window's size.
//
// A team computes a tile of results that is no longer than the window, and each of its threads a
// stretch of that tile. Where windows are short, a block's teams take consecutive tiles of a line.
//
// All the windows of a tile share a core of window.size() - steps() steps (see core/window.h). The
// team reads a short core itself. For a long one, an earlier launch writes the total of every tile
// of steps, and the team merges those totals.
#pragma once

#include "cuda/tiling.h"

namespace dimwise::DIMWISE_TARGET {

// `team` and steps() describe one tile of results. The inherited `teams` and `tile` are larger:
// they span all the tiles that a block has of one line.
struct WindowTiling : Tiling {
  // A core of up to this many tiles is read directly. For a longer core it costs less to total the
  // tiles in an earlier launch.
  static constexpr int kMostLoose = 2;

  Teams team;       // the threads that share one tile of results
  int stretch = 1;  // the results that each thread computes
  // A core is `loose` steps, which the team reads itself, followed by `whole` tiles, whose totals
  // an earlier launch has written.
  int64_t loose = 0, whole = 0;

  WindowTiling() = default;
  // `longest_stretch` is the most states that a thread can keep in registers, and `state_bytes` is
  // the size of one.
  __attribute__((noinline)) WindowTiling(const Layout& layout, const WindowBounds& window,
                                         int longest_stretch, int64_t state_bytes) {
    constexpr int kSectorBits = 3;      // log2 of the floats in a 32-byte sector
    constexpr int64_t kMostTotals = 8;  // the totals that one thread may have to merge
    stretch = int(min(window.size(), int64_t{longest_stretch}));
    // This is log2 of the deepest team whose tile is no longer than the window.
    const int most_depth_bits = int(std::bit_width(uint64_t(window.size() / stretch))) - 1;
    const int64_t input_bytes =
        layout.slices() * window.length * size_of(layout.operands[kInput].dtype);

    // A team starts as wide as the columns, up to a warp, and stays so if its core needs no totals.
    // Otherwise it is halved in width, which lets it be deeper, so that its tiles are longer and
    // its core needs fewer totals. The halving stops once the team is at most a sector of floats
    // wide, each thread merges few totals, and all the totals fit the scratch memory; or at one
    // column.
    for (int width_bits = min(ceil_log2(layout.size(kColumns)), ceil_log2(kWarp));; --width_bits) {
      team = {width_bits, min(most_depth_bits, block_bits() - width_bits)};
      const int64_t core = window.size() - steps();
      whole = core > kMostLoose * steps() ? core / steps() : 0;
      loose = core - whole * steps();
      const bool is_cheap =
          width_bits <= kSectorBits && whole <= kMostTotals * team.depth() &&
          totals_in_a_line(layout) * layout.slices() * state_bytes <= scratch_limit(input_bytes);
      if (whole == 0 || is_cheap || width_bits == 0) break;
    }
    // The block's remaining threads take further tiles of the same line, 2^tile_bits in all.
    const int tile_bits =
        min(ceil_log2(ceil_div(layout.size(kSteps), steps())), block_bits() - team.bits());
    use_teams(layout, {team.width_bits, team.depth_bits + tile_bits});
    tile[kSteps] = teams.depth() * stretch;
    cover(layout, layout.size(kSteps));
  }

  // The number of results in one team's tile.
  DIMWISE_INLINE int64_t steps() const { return int64_t{team.depth()} * stretch; }
  // Each tile of results needs the totals of the steps that enter in the `whole` tiles before it.
  // So the totals begin `whole` tiles before the line's first tile, and the last tile needs no
  // total.
  int64_t totals_in_a_line(const Layout& layout) const {
    return ceil_div(layout.size(kSteps), steps()) + whole - 1;
  }
  // Gives each line enough blocks for `length` steps. The launch that writes totals sets its own.
  void cover(const Layout& layout, int64_t length) {
    parts = ceil_div(length, tile[kSteps]);
    settle(layout);
  }
};

}  // namespace dimwise::DIMWISE_TARGET
