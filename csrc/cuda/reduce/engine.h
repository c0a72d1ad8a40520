// The GPU's reduce engine. It takes an accumulator and a plan, and writes each slice's outputs or
// its state. Dense rows stream from memory (rows.h), and all else is staged in tiles (tiles.h).
#pragma once

#include "cuda/reduce/rows.h"
#include "cuda/reduce/tiles.h"

namespace dimwise::DIMWISE_TARGET {

template <Reducible A>
void reduce(const A& accumulator, const Plan& plan, Context& context) {
  if (plan.phase == Phase::Measure) return measure(accumulator, plan);
  if constexpr (Common<A>) {
    if (Rows::can_stream(plan, dtype_of<ElementOf<A>>))
      return reduce_rows(accumulator, plan, context);
  }
  reduce_in_tiles(accumulator, plan, context);
}

}  // namespace dimwise::DIMWISE_TARGET
