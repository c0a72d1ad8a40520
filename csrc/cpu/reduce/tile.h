// An accumulator's loops over one tile. Only these are compiled for each accumulator: the walk
// through a call, in walk.cpp, needs to know no more than the sizes here.
#pragma once

#include "core/accumulator.h"
#include "core/context.h"
#include "cpu/memory/stage.h"

namespace dimwise::DIMWISE_TARGET {

inline constexpr int kMostStateBytes = 160;  // a weighted variance of complex128
// Rows read at once; more would evict one another from L1.
inline constexpr int64_t kColumnBlock = 8;
inline constexpr int64_t kBlockBytes = 4096;  // this block and the next leave L1 room to spare

// Steps of adjacent lanes, to be added `block` steps at a time.
struct ReduceTile {
  Tile<const void> values, weights;
  int64_t lanes, steps, block;
  Positions positions;
  Axis rows;  // further tiles like it, whose states follow at `row_bytes` apart
  int64_t row_bytes;
  Lookahead next, next_weights;  // at the second block
  bool shares_weights;           // among its lanes, so that `weights` is only one vector wide
  bool is_wide;                  // blocks of kColumnBlock long rows, in whole vectors
  bool overlaps;  // the last vector of lanes redoes some of the one before, in states of its own
  bool is_first;  // so the states start empty
};

// `states` is the memory of a StateArray.
class TileLoops {
 public:
  DType element{}, slice_input{}, outputs[kMostParameters]{};  // and then statistics
  int output_count = 0;
  int width = 0;  // lanes in a vector
  int state_bytes = 0, saved_bytes = 0;
  bool takes_weights = false, takes_positions = false, takes_slice_input = false;
  bool is_slow = false, takes_words = false, can_settle = false;

  virtual void clear(void* states, int64_t lanes) const = 0;
  virtual void add(void* states, const ReduceTile& tile) const = 0;
  // Takes `vectors` whole vectors of one-byte elements into one vector of states.
  virtual void add_words(void* states, const void* bytes, int64_t vectors) const = 0;
  // The elements behind `from` are `offset` positions later than they were said to be.
  virtual void merge(void* into, const void* from, int64_t lanes, int64_t offset) const = 0;
  virtual int64_t count_settled(const void* states, int64_t lanes) const = 0;
  // Writes one of the outputs or statistics. `slice_inputs` may be null.
  virtual void finish(int output, void* to, const void* states, const void* slice_inputs,
                      int64_t lanes, bool overlaps) const = 0;

 protected:
  ~TileLoops() = default;
};

void walk(const TileLoops& loops, const Plan& plan, Context& context);

}  // namespace dimwise::DIMWISE_TARGET
