// The interface between the two halves of rescan.h's engine: the loops that are compiled for each
// gradient, and the walk that is compiled once.
#pragma once

#include "core/context.h"
#include "cpu/memory/staged_lines.h"

namespace dimwise::DIMWISE_TARGET {

// The steps between two checkpoints.
inline constexpr int64_t kRescanTile = 32;

struct RescanBatch {
  int64_t begin, end, lanes;
  Strip input, grad, gradient;
  void* line_buffer;  // See TileWriter.
  mutable Lookahead lookahead;
  // Each has a vector of these for each vector of lanes, and `checkpoints` that for each tile.
  void *states, *checkpoints, *carried;
};

struct RescanJob {
  using Loop = void (*)(const void* gradient, const RescanBatch&);
  using Chain = void (*)(const void* gradient, void* totals, int64_t count);

  const void* gradient;
  DType dtype;
  int width;                                         // of the loops' vectors
  int64_t state_words, cursor_words, carried_words;  // the float64 numbers for a lane
  Loop total, find_checkpoints, go_back;
  // Sets the first checkpoint, from `states` if it `resumes`, and empties `carried`.
  void (*start)(const void* gradient, const RescanBatch&, bool resumes);
  Chain chain_states, chain_carried;
};

void walk_rescan(const RescanJob& job, const Plan& plan, Context& context);

}  // namespace dimwise::DIMWISE_TARGET
