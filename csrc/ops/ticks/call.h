// The call that moves rolling windows on by some steps, in a time that does not grow with them.
//
// Time is cut into blocks of half a window. A window is then a suffix of one block, all of the
// next, and a prefix of the one that is filling. While a block fills, the suffixes of the one
// before it are found, one at each step, so that they are ready when windows start there. Only
// every fourth is kept. Nothing is subtracted, and no step of a running series takes longer than
// the others.
#pragma once

#include "core/context.h"
#include "stats/spec.h"

namespace dimwise {

// It takes no plan. Every array is contiguous, with a row for each step or state.
struct TickCall {
  static constexpr int kStride = 4, kMostStateBytes = 56, kLinesAbreast = 8;

  StatisticSpec spec;  // Its dtype is that of the steps and results.
  int64_t window;      // at least 2
  int64_t lines, steps;
  int64_t seen;  // the number of steps that earlier calls have taken
  const void* inputs;
  void* results;  // It may be null.
  void* ring;     // Step t is in row t % window.
  void* states;

  constexpr int64_t block() const { return window / 2; }
  constexpr int64_t suffixes() const { return ceil_div(block(), kStride); }
  // The rows of `states` are the prefix, the whole block, the growing suffix, and then the kept
  // suffixes of even and of odd blocks.
  constexpr int64_t state_rows() const { return 3 + 2 * suffixes(); }
  constexpr int64_t pitch() const { return round_up(lines, kLinesAbreast); }
  constexpr int64_t state_bytes() const { return state_rows() * pitch() * kMostStateBytes; }
};

}  // namespace dimwise
