// The interface between the window engine's two halves. engine.h and adjoint.h have the loops that
// are compiled for each accumulator. The walks take those and a plan, lay the lines out as lanes,
// and hand a loop a batch of steps at a time, so they are compiled only once.
#pragma once

#include "core/window.h"
#include "cpu/memory/staged_lines.h"
#include "cpu/window/row_walk.h"

namespace dimwise::DIMWISE_TARGET {

// The suffixes of a block that is one tile have to fit L2.
inline constexpr int64_t kLongestBlockInATile = 1024;
// A longer walk down wide columns would miss the TLB, and crowd a few sets of the caches.
inline constexpr int64_t kLongestWalkInPlace = 64;

// What a loop takes in one call.
struct Batch {
  int64_t begin, end;  // The range of results, or for total_tiles() of steps.
  int64_t tile;        // The results in a tile. `begin` is the start of one.
  int64_t lanes;       // At least the width of a vector.
  int64_t shared;  // The steps whose mean is a pivot. They end at a block's first entering step.
  Strip leaving[2], entering[2], extra, results[2];
  void* line_buffer;      // See TileWriter.
  const double* origins;  // For each lane, the position in its line of step 0.
  void* suffixes;         // Scratch for a vector of states for each step of a tile.
  mutable Lookahead lookahead;

  // The rest is for a block of several tiles. Otherwise `later` is null, and each tile is a block.
  int64_t block, tiles;     // The block's first result, and its number of tiles.
  const double* pivots[2];  // for each lane
  // For each tile and vector, the total of the steps that leave the windows after that tile's do.
  void* later;
  void* recent;  // For each vector, the total of the steps that have entered in earlier tiles.

  // Only for a gradient: for each vector, what earlier blocks gave the steps that leave next.
  double* pending;
};

// Returns a point near the mean of `count` values, given one of them and the sum of the distances
// from it. The mean's distance is cut to a few bits, so that sums about the point stay exact for
// values such as small integers. The point of a constant is that constant.
template <class V>
DIMWISE_INLINE V pivot_from(const V& value, const V& distances, int64_t count) {
  constexpr uint64_t kLeadingBits = ~uint64_t{0} << 40;
  return value + from_bits(to_bits(distances * V(1. / double(count))) & kLeadingBits);
}

// One accumulator's loops.
struct WindowLoop {
  using Run = void (*)(const void* accumulator, const WindowBounds&, const Batch&);

  Run give_results, total_tiles;
  const void* accumulator;
  int width;
  int64_t state_bytes;  // The size of a whole vector of states.
  int fewest_tiles, longest_tile;
  int64_t shared;  // As in Batch, or 0 if the accumulator takes no distances.
};

struct WindowOperands {
  int width;  // of the wider loop's vectors
  int inputs, outputs;
  bool has_extra;
  DType input, extra, output;
};

struct WindowJob {
  WindowOperands operands;
  WindowLoop general;
  std::optional<WindowLoop> dense;
  Screen screen;
  std::optional<double> filler;  // The result of each incomplete window, if they are all alike.
  std::optional<RowJob> rows{};  // The dense accumulator again, if it is to go along rows.
};

void walk_windows(const WindowJob& job, const WindowBounds& window, const Plan& plan,
                  Context& context);

struct WindowAdjointJob {
  // It returns false if a gradient was out of range.
  bool (*run)(const void* adjoint, const WindowBounds&, const Batch&);
  const void* adjoint;
  int64_t note_bytes;  // What it keeps in Batch::suffixes for each step.
  int64_t shared;
  int width, inputs;
  DType dtype;
  Screen screen, screen_of_grad;
};

// Returns whether it wrote the whole gradient. It declines a window of one step, one that is very
// long or longer than the line, and a call that a screen or the loop refuses.
bool walk_window_adjoint(const WindowAdjointJob& job, const WindowBounds& window, const Plan& plan,
                         Context& context);

}  // namespace dimwise::DIMWISE_TARGET
