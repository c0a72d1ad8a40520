// The interface between the window engine's two halves. engine.h describes an accumulator's loop as
// a WindowLoop. walk_windows() takes that and a plan, lays the lines out as lanes, and hands the
// loop a batch of tiles at a time, so it is compiled only once.
#pragma once

#include "core/context.h"
#include "cpu/memory/stage.h"

namespace dimwise::DIMWISE_TARGET {

// How windows are split for a tile of `tile` consecutive results. The window of result k has
// `leaving` - k leaving steps, then `whole` tiles of steps that all these windows share, and then k
// + 1 entering steps.
struct WindowCut {
  int64_t tile, whole, leaving;

  WindowCut(int64_t size, int fewest_tiles);
};

// Steps of adjacent lanes in memory. `data` points at step `first`.
struct Strip {
  void* data;
  int64_t pitch, first;

  template <class T>
  DIMWISE_INLINE T* at(int64_t step, int64_t lane) const {
    return static_cast<T*>(data) + (step - first) * pitch + lane;
  }
};

// The tiles that the loop takes in one call.
struct Batch {
  int64_t begin, end;  // The range of results. `begin` is the start of a tile.
  int64_t lanes;       // A multiple of the vector's width.
  bool is_first;       // Whether the batch starts a span, so that the rings have to be cleared.
  bool gives_results;  // If false, the loop only totals the tiles, for the cores of later ones.
  int64_t ring_index;  // The place of the first tile in the ring of totals.
  Strip leaving[2], entering[2], extra, results[2];
  // These prefetch what the next batch will touch. The loop advances next_input and next_result at
  // every step, and has no registers for more. Those in `upcoming` advance once a tile, by `bytes`
  // for each step of a vector.
  Prefetcher next_input, next_result;
  struct Upcoming {
    Prefetcher memory;
    int64_t bytes;
  };
  static constexpr int kMostUpcoming = 5;
  mutable Upcoming upcoming[kMostUpcoming];
  int upcoming_count;
  // Scratch for vectors of states. `suffixes` has WindowCut::leaving + 1 of them. `rings` has
  // WindowCut::whole + 1 for each vector of lanes.
  void *suffixes, *rings;

  // Advances the prefetches in `upcoming` by `steps` steps of one vector.
  void fetch_ahead(int64_t steps) const;
};

struct WindowLoop {
  void (*run)(const void* accumulator, const WindowBounds&, const WindowCut&, const Batch&);
  const void* accumulator;
  int64_t state_bytes;  // The size of a whole vector of states.
  int fewest_tiles, inputs, outputs;
  bool has_extra;
  DType input, extra, output;
};

void walk_windows(const WindowLoop& loop, const WindowBounds& window, const Plan& plan,
                  Context& context);

}  // namespace dimwise::DIMWISE_TARGET
