// The part of the CPU's window engine that knows no accumulator. It turns lines into lanes, as the
// scan engine does, and hands the loop a batch of tiles at a time.
#pragma once

#include "core/context.h"
#include "cpu/memory/stage.h"

namespace dimwise::DIMWISE_TARGET {

// A window is the steps that leave during a tile, the totals of `whole` tiles, and those that
// enter.
struct WindowCut {
  int64_t tile, whole, leaving;

  WindowCut(int64_t size, int fewest_tiles);
};

// Steps of adjacent lanes, from step `first` on.
struct Strip {
  void* data;
  int64_t pitch, first;

  template <class T>
  DIMWISE_INLINE T* at(int64_t step, int64_t lane) const {
    return static_cast<T*>(data) + (step - first) * pitch + lane;
  }
};

struct Batch {
  int64_t begin, end;  // results, from the start of a tile
  int64_t lanes;       // whole vectors
  bool is_first;       // of its lanes
  bool gives_results;  // or only the totals of its tiles, for the cores of later ones
  int64_t turn;        // of its first tile, in the ring of totals
  Strip leaving[2], entering[2], extra, results[2];
  // What the next batch will touch. The loop keeps pace with two, which is all that it has
  // registers for. The others are fetched a tile at a time, at so many bytes for each step of a
  // vector.
  Lookahead next_input, next_result;
  struct Coming {
    Lookahead memory;
    int64_t bytes;
  };
  static constexpr int kMostComing = 5;
  mutable Coming coming[kMostComing];
  int coming_count;
  // Room for the states of a vector: one for each step that leaves, and one more; and for each
  // vector of lanes, one for each whole tile, and one more.
  void *suffixes, *rings;

  // As much as so many steps of a vector take.
  void fetch_ahead(int64_t steps) const;
};

struct WindowLoop {
  void (*run)(const void* accumulator, const WindowBounds&, const WindowCut&, const Batch&);
  const void* accumulator;
  int64_t state_bytes;  // of a vector
  int fewest_tiles, inputs, outputs;
  bool has_extra;
  DType input, extra, output;
};

void walk_windows(const WindowLoop& loop, const WindowBounds& window, const Plan& plan,
                  Context& context);

}  // namespace dimwise::DIMWISE_TARGET
