// The interface between a map's loops over one tile and the walk through a whole call. Only the
// loops are compiled for each map. The walk, in walk.cpp, knows no more of a map than MapLoops
// tells it.
#pragma once

#include "core/context.h"
#include "cpu/memory/stage.h"

namespace dimwise::DIMWISE_TARGET {

// A tile has at most kMapSlices slices. The arrays of consecutive parameters are a little further
// apart than that, so that they fall in different cache sets.
inline constexpr int64_t kMapSlices = 1024, kParameterPitch = kMapSlices + 16;

struct MapTile {
  Tile<const void> x, second;  // `second` has no data if the call has no second operand.
  Tile<void> result;
  int64_t steps, lanes;
  const void* parameters;
  bool slices_are_steps;  // If false, each lane is a slice.
  Prefetcher next, next_second;
};

class MapLoops {
 public:
  DType element{}, lane{}, result{};
  int parameters = 0, width = 0;

  // Prepares the parameters of `slices` slices in place. The count is rounded up to whole vectors.
  virtual void prepare(void* parameters, int64_t slices) const = 0;
  virtual void apply(const MapTile& tile) const = 0;

 protected:
  ~MapLoops() = default;
};

void walk(const MapLoops& loops, const Plan& plan, Context& context);

}  // namespace dimwise::DIMWISE_TARGET
