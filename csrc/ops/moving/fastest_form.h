// Lets a device put an accumulator of its own in the place of a general one of expanding or ewm.
#pragma once

#include "simd/lanes.h"

#ifdef DIMWISE_GPU
#include "ops/moving/plain_scans_cuda.h"
#endif

namespace dimwise::DIMWISE_TARGET {

// This overload serves wherever there is no more specific one.
template <class A>
A fastest_form(const A& general) {
  return general;
}

}  // namespace dimwise::DIMWISE_TARGET
