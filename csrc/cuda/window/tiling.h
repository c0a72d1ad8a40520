// Plans a windowed call on the host: the tile of results that a block takes, how the windows of a
// tile are split up, and where a block keeps its states.
#pragma once

#include <cmath>

#include "core/dense.h"
#include "cuda/collectives.h"
#include "cuda/memory/tile.h"

namespace dimwise::DIMWISE_TARGET {

// A thread computes a stretch of adjacent results, whose suffixes it keeps in registers. Long
// stretches are odd, so that the threads of a row read different banks of shared memory.
inline constexpr int kLongestStretch = 15;
// Totals are scanned in groups once a core has this many chunks.
inline constexpr int kFewestGroupedChunks = 5;

// The longest of the stretches 15, 7, 3, 2 and 1 that suits a window of this size.
template <class A>
int stretch_for(int64_t size) {
  const int64_t most = ceil_div(size, fewest_tiles<A>);
  return most >= kLongestStretch ? kLongestStretch : most >= 7 ? 7 : int(min(most, int64_t{3}));
}

// The blocks of kMaxBlockThreads that must fit an SM. This leaves 80, 128 or 255 registers.
template <class A>
inline constexpr int kResidentWindowBlocks = sizeof(StateOf<A>) <= 16   ? 3
                                             : sizeof(StateOf<A>) <= 64 ? 2
                                                                        : 1;

// What a kernel needs for each slice of a tile.
struct WindowNeeds {
  int64_t size;                        // of the window
  int stretch;                         // A tile's results are a multiple of this.
  int element_bytes;                   // of the input in shared memory
  int64_t result_bytes;                // the shared memory for each result
  int64_t halo_bytes;                  // and for each further step of the window
  int narrowest_bytes = kSectorBytes;  // Strips narrow down to this before windows get a gap.
  int64_t fewest_results = 0;          // in a tile whose windows have a gap

  // The shared memory for a step of A's inputs, with its share of the chunks' states.
  template <class A>
  static int64_t step_bytes(int64_t size) {
    const int64_t chunks = size / kLongestStretch - 1;
    const int64_t arrays = chunks >= kFewestGroupedChunks ? 2 : chunks >= 2;
    return int64_t{count_of<typename A::Inputs> * sizeof(ElementOf<A>)} +
           arrays * int64_t{sizeof(StateOf<A>)} / kLongestStretch;
  }
};

struct WindowTiling : Tiling {
  bool has_gaps = false;  // A tile's windows may be too long to stage whole.

  WindowTiling() = default;
  __attribute__((noinline)) WindowTiling(const Layout& layout, const WindowNeeds& needs,
                                         int64_t shared_bytes) {
    const int64_t length = layout.size(kSteps), stretch = needs.stretch;
    const int64_t whole_line = round_up(length, stretch);
    const auto room = [&](const Tiling& tiling) {
      return shared_bytes / (tiling.tile[kColumns] * tiling.tile[kLines]);
    };
    const auto results_beside_halo = [&](const Tiling& tiling) {
      return (room(tiling) - needs.halo_bytes * (needs.size + stretch)) / needs.result_bytes;
    };

    // Strips start a cache line wide. They narrow, which makes tiles longer, until the halo is a
    // small part of a tile. If it is still twice the tile, the windows get a gap.
    const int column_bits = min(ceil_log2(layout.size(kColumns)), block_bits());
    int64_t results = 0;
    for (int bits = min(column_bits, ceil_log2(kCacheLineBytes / needs.element_bytes));; --bits) {
      use_teams(layout, {bits, block_bits() - bits});
      results = results_beside_halo(*this);
      const bool is_narrow = bits == 0 || needs.element_bytes << bits <= needs.narrowest_bytes;
      const int64_t wanted = is_narrow ? needs.size / 2 : 3 * needs.size;
      has_gaps = results < min(whole_line, max(wanted, 4 * stretch));
      if (!has_gaps) break;
      if (!is_narrow) continue;
      results = (room(*this) - needs.halo_bytes * 3 * kLongestStretch) /
                (needs.result_bytes + needs.halo_bytes);
      if (bits == 0 || results >= max(4 * stretch, needs.fewest_results)) break;
    }

    // Short lines leave room for more of them, or for more columns.
    while (!has_gaps && teams.depth_bits > 0) {
      Tiling more = *this;
      more.use_teams(layout, {min(teams.width_bits + 1, column_bits), teams.depth_bits - 1});
      const bool is_wanted = teams.depth() * stretch >= 2 * whole_line ||
                             more.groups(layout) >= tuning().enough_blocks;
      if (!is_wanted || more.groups(layout) == groups(layout) ||
          results_beside_halo(more) < whole_line)
        break;
      use_teams(layout, more.teams);
    }

    // A small call takes shorter tiles, to fill the card. Tiles have a whole number of stretches
    // for each thread, or for each warp, unless that takes a quarter more of them.
    int64_t unit = teams.depth() * stretch;
    const int64_t spread = length * groups(layout) / tuning().enough_blocks;
    results = max(min(results, max(spread, max(unit, 2 * needs.size))), stretch);
    const auto tiles_of = [&](int64_t multiple) {
      return ceil_div(length, results - results % multiple);
    };
    if (results >= whole_line) unit = stretch;
    while (unit > results || 4 * tiles_of(unit) > 5 * tiles_of(stretch)) unit /= 2;
    tile[kSteps] = int(round_up(ceil_div(length, tiles_of(unit)), unit));
    parts = ceil_div(length, tile[kSteps]);
    settle(layout);
  }

  // The shape in which `steps` steps of an operand are staged. A block may move any range of them.
  TileShape shape(const Layout& layout, int steps, size_t element_bytes) const {
    TileShape staged(layout, *this, element_bytes);
    staged.extent[kSteps] = steps, staged.is_whole[kSteps] = false;
    return staged;
  }
};

// Calls plan(bytes), which sizes a tile for that much shared memory and returns what it really
// takes. Padding can make that more than a block may have, and the tile is then made smaller.
template <class Planner>
int fit_shared_memory(int resident_blocks, const Planner& plan) {
  // 34 or 52 KiB let six or four blocks of 128 threads share an H100's SM, as their registers do.
  int64_t bytes = tuning().tile_bytes * (resident_blocks > 2 ? 17 : 26) / 16;
  for (;; bytes = bytes * 3 / 4) {
    if (const int used = plan(bytes); used <= kMostSharedBytes) return used;
  }
}

// Layers of float64 values in shared memory. Each layer has some steps of every slice of a tile.
struct SharedLayers {
  int start = 0, step_bytes = 0, line_bytes = 0, layer_bytes = 0;

  SharedLayers() = default;
  SharedLayers(const Box& tile, int steps, int layers, SharedBytes& shared)
      : step_bytes(tile[kColumns] * 8),
        line_bytes((steps | 1) * step_bytes),
        layer_bytes(line_bytes * tile[kLines]) {
    start = shared.reserve(int64_t{layer_bytes} * layers);
  }

  __device__ __forceinline__ SharedSpan<double> span(const Slice& slice, int layer) const {
    return {start + layer * layer_bytes + slice.line * line_bytes + slice.column * 8, step_bytes};
  }
};

// How the windows of a tile of results are put together. A thread's stretch shares a core:
//
//   [ leaving ][ loose ][ chunk ][ chunk ][ chunk ][ entering ]
//              |<-------------- core ------------>|
//
// Chunks are as long as a stretch, so the next stretch has all but one of the same chunks, and the
// block totals each of them once.
//
// A window that is too long to stage has a gap: steps that all the windows of the tile share. The
// steps on either side of it are staged next to each other, and so look like a shorter window. The
// gap's total is made separately, from the totals of whole segments of the line, which an earlier
// launch has written, and from the steps at its two ends.
struct WindowSplit {
  int64_t first = 0, size = 0;  // Result t covers `size` steps from t + first on.
  int64_t gap = 0;
  int results = 0;  // the most in a tile
  int window = 0;   // the size, less the gap
  int loose = 0, chunks = 0;
  Divisor stretch, group;

  // Segment k has `segment` steps from origin + k * segment on. Without totals the line is one.
  int64_t origin = 0, segment = 0, segments = 1;
  char* totals = nullptr;  // by term, then segment, then slice

  SharedLayers states;  // the chunks' suffixes within their groups, and then their prefixes
  int gap_totals = 0;   // where each slice's is in shared memory

  WindowSplit() = default;
  __attribute__((noinline)) WindowSplit(const WindowBounds& bounds, int64_t fewest_results,
                                        int longest, bool may_have_gap)
      : first(bounds.first),
        size(bounds.size()),
        results(int(round_up(fewest_results, longest))),
        stretch(longest),
        segment(bounds.length) {
    const int64_t core = size - longest + 1;
    // A gap of a multiple of 8 steps keeps both sides aligned alike, so that both move in packs.
    if (may_have_gap && longest == kLongestStretch) gap = max(core - results, int64_t{0}) & -8;
    window = int(size - gap);
    chunks = int((core - gap) / longest);
    if (longest < kLongestStretch || (chunks < 2 && gap == 0)) chunks = 0;
    loose = int(core - gap) - chunks * longest;
    // Groups are odd too. Scanning one is serial, so they stay short.
    if (chunks >= kFewestGroupedChunks) group = Divisor(chunks < 7 ? 5 : chunks < 64 ? 7 : 15);
  }

  __device__ __forceinline__ int stretches_in(int count) const {
    uint32_t stretches = count + stretch.value - 1;
    stretch.divide_in_place(stretches);
    return int(stretches);
  }
  __device__ __forceinline__ int in_whole_stretches(int count) const {
    return stretches_in(count) * int(stretch.value);
  }

  // The steps that are staged for a whole tile, and how many of those lie before the gap.
  DIMWISE_INLINE int staged() const { return results + window - 1; }
  DIMWISE_INLINE int before_gap() const { return window - kLongestStretch; }
  // The most steps that are staged in one piece.
  DIMWISE_INLINE int piece() const { return gap > 0 ? results + kLongestStretch - 1 : staged(); }

  // These two reserve shared memory. The chunks' states are not needed while steps are staged.
  void reserve_gap_totals(const Tiling& tiling, int state_bytes, SharedBytes& shared) {
    if (gap > 0)
      gap_totals = shared.reserve(state_bytes << (block_bits() - tiling.teams.depth_bits));
  }
  void reserve_states(const Tiling& tiling, int state_bytes, SharedBytes& shared) {
    if (chunks == 0) return;
    states = SharedLayers(tiling.tile, results / kLongestStretch + chunks - 1,
                          state_bytes / 8 * (group.value > 1 ? 2 : 1), shared);
  }

  // Cuts the line into segments, unless the gap is too short to hold two, and allocates their
  // totals. Those of one segment take `bytes`, and all of them may take `scratch_bytes`.
  __attribute__((noinline)) void allocate_totals(int64_t length, int64_t bytes,
                                                 int64_t scratch_bytes, Context& context) {
    // A tile merges size / steps totals and reads about `steps` loose steps. A merge costs as much
    // as several steps, so the sum is least near the root of several times the size.
    int64_t steps = round_up(int64_t(std::sqrt(8 * double(size))), results);
    while (2 * steps <= gap && (length / steps + 2) * bytes > scratch_bytes) steps *= 2;
    if (2 * steps > gap) return;
    // The gap of the first tile starts at a boundary, so for other tiles it often does too.
    segment = steps, origin = ((first + before_gap()) % steps - steps) % steps;
    segments = ceil_div(length - origin, steps);
    totals = static_cast<char*>(context.scratch(segments * bytes));
  }
};

}  // namespace dimwise::DIMWISE_TARGET
