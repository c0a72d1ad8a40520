// The half of rows.h that is compiled once. It plans the passes, cuts rows into pieces, screens and
// stages each piece, and hands it to an accumulator's loop.
#pragma once

#include <span>

#include "core/window.h"
#include "cpu/memory/staged_lines.h"
#include "cpu/window/tiling.h"

namespace dimwise::DIMWISE_TARGET {

// A pass joins `states` consecutive states, each of `steps` steps, and then adds `elements` more.
struct RowPass {
  int states, steps, elements;

  int covered() const { return states * steps + elements; }
};

struct RowPiece {
  std::span<const RowPass> passes;
  const void* elements;  // They start with the first result's window.
  void* results;
  int64_t count;  // of results, which is at least two vectors
  void* states;   // Scratch for the states of two passes.
  int64_t pitch;  // The lanes from one word of a state to the next.
  int64_t lead;   // The bytes from an element to the one that should be prefetched.
};

struct RowJob {
  void (*run)(const void* accumulator, const RowPiece&);
  const void* accumulator;
  int64_t state_bytes;  // for one lane
  DType dtype;
};

class RowWalker {
 public:
  // Whether the plan's lines are rows for which this is faster than transposing them.
  static bool suits(const RowJob& job, const WindowBounds& window, const Plan& plan);

  RowWalker(const RowJob& job, const Screen& screen, const WindowBounds& window, const Plan& plan);

  void reserve(BumpAllocator& allocator);
  // Gives these results of the span, all of whose windows are complete. It returns false if it
  // meets an element that the screen refuses. With `room`, it uses non-temporal stores.
  bool walk(const WindowSpan& span, StepRange results, char (*room)[kMostStreamed]);

 private:
  bool take(const Offsets& row, StepRange results, char (*room)[kMostStreamed]);

  static constexpr int kMostPasses = 8;

  const RowJob& job_;
  const Screen& screen_;
  const WindowBounds& window_;
  const Plan& plan_;
  const int64_t most_results_;  // in a piece
  RowPass passes_[kMostPasses];
  RowPiece piece_;
  Stager input_, result_;
};

}  // namespace dimwise::DIMWISE_TARGET
