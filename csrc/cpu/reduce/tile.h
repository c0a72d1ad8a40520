// The interface between the reduce engine's two halves. engine.h implements TileLoops for each
// accumulator. walk() takes those loops and a plan, and needs no more than the sizes here, so it is
// compiled only once.
#pragma once

#include "core/accumulator.h"
#include "core/context.h"
#include "cpu/memory/stage.h"

namespace dimwise::DIMWISE_TARGET {

// The largest state is a weighted variance of complex128.
inline constexpr int kMostStateBytes = 160;
// The number of rows that are read at once. More would evict one another from L1.
inline constexpr int64_t kColumnBlock = 8;
static_assert(kColumnBlock >= kNeverCut && kVecBytes / sizeof(double) >= kNeverCut);
// The usual size of a block. One block and the next, which is being prefetched, fit L1 easily.
inline constexpr int64_t kBlockBytes = 4096;

// Steps of adjacent lanes, which the accumulator takes `block` steps at a time.
struct ReduceTile {
  Tile<const void> values, weights;
  int64_t lanes, steps, block;
  Positions positions;
  Axis rows;  // The tile repeats along this axis, with states that are `row_bytes` apart.
  int64_t row_bytes;
  Prefetcher next, next_weights;  // These start at the tile's second block.
  bool shares_weights;            // Whether all lanes have the same weights, held as one vector.
  bool is_wide;                   // Whether the tile suits LoopsFor::add_wide().
  // Whether a partial last vector is moved back to end at the last lane. It then repeats some lanes
  // of the vector before, in states of its own.
  bool overlaps;
  bool is_first;  // Whether to start from empty states, and ignore the stored ones.
};

// An accumulator's sizes and loops, with its type erased. `states` is the memory of a StateArray.
class TileLoops {
 public:
  // `outputs` has the dtypes of the outputs, followed by those of any further statistics.
  DType element{}, slice_input{}, outputs[kMostParameters]{};
  int output_count = 0;
  int width = 0;  // The lanes in a vector.
  int state_bytes = 0, saved_bytes = 0;
  bool takes_weights = false, takes_positions = false, takes_slice_input = false;
  bool is_slow = false, takes_words = false, can_settle = false;

  virtual void clear(void* states, int64_t lanes) const = 0;
  virtual void add(void* states, const ReduceTile& tile) const = 0;
  // Adds `vectors` whole vectors of one-byte elements to one vector of states.
  virtual void add_words(void* states, const void* bytes, int64_t vectors) const = 0;
  // Merges `from` into `into`. Positions recorded in `from` are first increased by `offset`.
  virtual void merge(void* into, const void* from, int64_t lanes, int64_t offset) const = 0;
  virtual int64_t count_settled(const void* states, int64_t lanes) const = 0;
  // Writes output or statistic number `output` for each lane. `slice_inputs` may be null.
  virtual void finish(int output, void* to, const void* states, const void* slice_inputs,
                      int64_t lanes, bool overlaps) const = 0;

 protected:
  ~TileLoops() = default;
};

void walk(const TileLoops& loops, const Plan& plan, Context& context);

}  // namespace dimwise::DIMWISE_TARGET
