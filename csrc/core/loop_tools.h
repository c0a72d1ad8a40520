// Two tools for the loops that the CPU and a GPU's threads both run.
#pragma once

#include "simd/lanes.h"

// A function that is not inlined, but has all that it calls inlined into it.
#ifdef DIMWISE_GPU
#define DIMWISE_CALLED_LOOP DIMWISE_OUTLINE
#else
#define DIMWISE_CALLED_LOOP __attribute__((noinline, flatten))
#endif

namespace dimwise::DIMWISE_TARGET {

// Copies a state that consists of lanes. GCC keeps one that is copied as a whole in memory.
template <class V, class State>
DIMWISE_INLINE void copy_words(State& to, const State& from) {
  DIMWISE_UNROLL
  for (size_t w = 0; w < sizeof(State) / sizeof(V); ++w)
    reinterpret_cast<V*>(&to)[w] = reinterpret_cast<const V*>(&from)[w];
}

}  // namespace dimwise::DIMWISE_TARGET
