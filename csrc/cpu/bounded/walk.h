// The interface between the two halves of the CPU's engine for windows with bounds. engine.h has
// the loops that are compiled for each accumulator, and walk.cpp shares their work out.
#pragma once

#include "core/bounded.h"

namespace dimwise::DIMWISE_TARGET {

// One accumulator's loops, for lines that lie `width` abreast.
struct BoundedLoop {
  void (*total_nodes)(const void* accumulator, const BoundedLine&, const TotalsTree&, int level,
                      int64_t first, int64_t last);
  void (*give_results)(const void* accumulator, const BoundedLine&, const TotalsTree&,
                       const StepRanges&, int64_t first, int64_t last, void* suffixes);
  int width, tile;
  int64_t state_bytes;
};

// `abreast`, if there is one, takes the place of `single` for adjacent columns.
void walk_bounded(const void* accumulator, const BoundedLoop& single,
                  const std::optional<BoundedLoop>& abreast, const StepRanges& ranges,
                  const Plan& plan, Context& context);

}  // namespace dimwise::DIMWISE_TARGET
