// A map's loops over one tile. Only these are compiled for each map: the walk through a call, in
// walk.cpp, needs to know no more than the dtypes here.
#pragma once

#include "core/context.h"
#include "cpu/memory/stage.h"

namespace dimwise::DIMWISE_TARGET {

// From one parameter's values to the next one's: the most that a tile has, and a line of cache, so
// that they fall in different sets.
inline constexpr int64_t kMapSlices = 1024, kParameterPitch = kMapSlices + 16;

struct MapTile {
  Tile<const void> x, second;  // the second has no data if the call has none
  Tile<void> result;
  int64_t steps, lanes;
  const void* parameters;
  bool slices_are_steps;  // and not lanes
  Lookahead next, next_second;
};

class MapLoops {
 public:
  DType element{}, lane{}, result{};
  int parameters = 0, width = 0;

  // It may go on to the end of a vector.
  virtual void prepare(void* parameters, int64_t slices) const = 0;
  virtual void apply(const MapTile& tile) const = 0;

 protected:
  ~MapLoops() = default;
};

void walk(const MapLoops& loops, const Plan& plan, Context& context);

}  // namespace dimwise::DIMWISE_TARGET
