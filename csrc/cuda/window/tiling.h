// Chooses the teams and tiles of a windowed call, from its layout and the window's size.
//
// A team computes a tile of results that is no longer than the window, and each of its threads a
// stretch of that tile. Where windows are short, a block's teams take consecutive tiles of a line.
#pragma once

#include "cuda/tiling.h"

namespace dimwise::DIMWISE_TARGET {

// The inherited `teams` and `tile` span all the tiles that a block has of one line.
struct WindowTiling : Tiling {
  // A core of up to this many tiles is read directly. For a longer core it costs less to total the
  // tiles in an earlier launch.
  static constexpr int kMostLoose = 2;

  Teams team;  // the threads that share one tile of results
  int stretch = 1;
  // A core is `loose` steps followed by `whole` tiles, whose totals an earlier launch has written.
  int64_t loose = 0, whole = 0;

  WindowTiling() = default;
  __attribute__((noinline)) WindowTiling(const Layout& layout, const WindowBounds& window,
                                         int longest_stretch, int64_t state_bytes) {
    constexpr int kSectorBits = 3;      // log2 of the floats in a 32-byte sector
    constexpr int64_t kMostTotals = 8;  // the totals that one thread may have to merge
    stretch = int(min(window.size(), int64_t{longest_stretch}));
    const int deepest = int(std::bit_width(uint64_t(window.size() / stretch))) - 1;
    const int64_t input_bytes =
        layout.slices() * window.length * size_of(layout.operands[kInput].dtype);

    // Narrower teams are deeper, so their tiles are longer and a core needs fewer totals.
    for (int width = min(ceil_log2(layout.size(kColumns)), ceil_log2(kWarp));; --width) {
      team = {width, min(deepest, block_bits() - width)};
      const int64_t core = window.size() - steps();
      whole = core > kMostLoose * steps() ? core / steps() : 0;
      loose = core - whole * steps();
      const bool is_cheap =
          width <= kSectorBits && whole <= kMostTotals * team.depth() &&
          totals_in_a_line(layout) * layout.slices() * state_bytes <= scratch_limit(input_bytes);
      if (whole == 0 || is_cheap || width == 0) break;
    }
    const int tile_bits =
        min(ceil_log2(ceil_div(layout.size(kSteps), steps())), block_bits() - team.bits());
    use_teams(layout, {team.width_bits, team.depth_bits + tile_bits});
    tile[kSteps] = teams.depth() * stretch;
    cover(layout, layout.size(kSteps));
  }

  DIMWISE_INLINE int64_t steps() const { return int64_t{team.depth()} * stretch; }
  int64_t totals_in_a_line(const Layout& layout) const {
    return ceil_div(layout.size(kSteps), steps()) + whole - 1;
  }
  void cover(const Layout& layout, int64_t length) {
    parts = ceil_div(length, tile[kSteps]);
    settle(layout);
  }
};

}  // namespace dimwise::DIMWISE_TARGET
