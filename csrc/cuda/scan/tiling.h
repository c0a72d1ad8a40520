// Chooses the teams, tile and parts of a scan from its layout, and whether the parts look back.
#pragma once

#include <cstdlib>
#include <string>
#include <string_view>

#include "cuda/scan/look_back.h"

namespace dimwise::DIMWISE_TARGET {

// Whether lines that are cut into parts use a look-back, which reads them once but makes blocks
// wait for each other. The environment variable DIMWISE_CUDA_SCAN decides.
inline bool prefers_one_pass() {
  const char* const setting = std::getenv("DIMWISE_CUDA_SCAN");
  const std::string_view chosen = setting && *setting ? setting : "one-pass";
  if (chosen != "one-pass" && chosen != "two-pass") {
    throw std::invalid_argument("dimwise: DIMWISE_CUDA_SCAN must be one-pass or two-pass, not " +
                                std::string(chosen));
  }
  return chosen == "one-pass";
}

struct ScanTiling : Tiling {
  int stretch = 1;  // the number of adjacent steps that a thread takes in a tile
  int64_t part_steps = 0;
  LookBackShape look_back;  // look_back.parts is 0 if there is no look-back

  ScanTiling() = default;
  // Each element takes `bytes` of shared memory. Each mailbox of a look-back takes `box_bytes`, and
  // all of them together may take `scratch_bytes`.
  __attribute__((noinline)) ScanTiling(const Layout& layout, int64_t bytes, int64_t box_bytes,
                                       int64_t scratch_bytes) {
    // Strips narrow, down to 16 columns, until a mailbox is at most 1/25 of a slice of the tile.
    constexpr int kLeastTileToBox = 25, kNarrowBits = 4;
    const Tuning& tuned = tuning();
    const int columns = ceil_log2(layout.size(kColumns));
    per_bank_ = bytes < 4 ? 2 : 1;
    const int share = odd_banks(elements_per_thread(bytes));

    // Try the widest teams first, since a thread that has a column to itself needs no totals.
    shape(layout, min(columns, block_bits()), share);
    if (teams.depth() > 1 || tile[kSteps] < layout.size(kSteps)) {
      if (groups(layout) < tuned.enough_lines) shape(layout, min(columns, ceil_log2(kWarp)), share);
    }
    int64_t tiles = count_of(layout, kSteps);
    if (tiles == 1) fill(layout, share);

    if (tiles > 1 && groups(layout) < tuned.enough_lines) {
      const bool is_one_pass = prefers_one_pass();
      const int widest = teams.width_bits;
      // Narrower strips make longer tiles, which need fewer mailboxes.
      for (int width = widest; is_one_pass; --width) {
        shape(layout, width, share);
        parts = count_of(layout, kSteps);
        look_back = groups(layout) >= tuned.enough_chains ? LookBackShape::chain(parts)
                                                          : LookBackShape::tree(parts, teams);
        if (width > kNarrowBits && kLeastTileToBox * box_bytes > tile[kSteps] * bytes) continue;
        if (parts > 1 && look_back.boxes() * layout.slices() * box_bytes <= scratch_bytes) break;
        look_back = {};
        if (width == 0 || parts == 1) break;
      }
      const bool is_cut = look_back.parts == 0 && (!is_one_pass || parts > 1);
      if (is_cut) shape(layout, widest, share);
      tiles = !is_cut ? 1 : cut(layout, count_of(layout, kSteps), tuned.enough_blocks);
    }
    part_steps = tiles * tile[kSteps];
    settle(layout);
  }

 private:
  int per_bank_ = 1;  // the elements in one 4-byte bank of shared memory

  // Rounds `steps` up to an odd number of banks, so that a warp's stretches start in different
  // banks.
  int odd_banks(int64_t steps) const { return int(ceil_div(steps, per_bank_) | 1) * per_bank_; }

  void shape(const Layout& layout, int width_bits, int share) {
    // Fewer steps than this are not worth another thread, even on an empty card.
    constexpr int kLeastStretch = 4;
    const int64_t steps = layout.size(kSteps);
    use_teams(layout, {width_bits, 0});
    while (can_deepen()) {
      const bool has_more = int64_t{teams.depth()} * share < steps;
      const bool is_sparse = groups(layout) < tuning().enough_lines;
      const bool is_wanted = has_more
                                 ? teams.width() < kWarp || has_idle_teams(layout) || is_sparse
                                 : is_sparse && steps >= int64_t{2} * kLeastStretch * teams.depth();
      if (!is_wanted) break;
      deepen(layout);
    }
    const int64_t tiles = ceil_div(steps, int64_t{teams.depth()} * share);
    stretch = odd_banks(ceil_div(steps, tiles * teams.depth()));
    tile[kSteps] = int(min(steps, int64_t{teams.depth()} * stretch));
  }
};

}  // namespace dimwise::DIMWISE_TARGET
