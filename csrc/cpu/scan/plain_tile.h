// Finds out where the steps of a tile can take the plain path (core/plain_scan.h). x(i) gives step
// i of a vector of lanes, and all the lanes take the same path.
#pragma once

#include "simd/vec.h"

namespace dimwise::DIMWISE_TARGET {

// With fewer steps, merging a plain total costs more than adding them in the general way.
inline constexpr int64_t kFewestPlainSteps = 8;

// Finite elements whose sum overflows merely take the general path.
template <class Elements>
DIMWISE_INLINE bool are_finite(int64_t steps, const Elements& x) {
  auto even = x(0), odd = x(steps - 1);
  for (int64_t i = 1; i + 1 < steps; i += 2) even = even + x(i), odd = odd + x(i + 1);
  return all(is_finite(even + odd));
}

// Calls general(i), which must move `cursor`, for each step before the plain path can start.
// Returns the number of those steps.
template <class A, class Cursor, class Elements, class F>
DIMWISE_INLINE int64_t until_plain(const A& accumulator, const Cursor& cursor, int64_t steps,
                                   const Elements& x, const F& general) {
  const bool is_all_finite = are_finite(steps, x);
  int64_t i = 0;
  for (; i < steps && !(is_all_finite && all(accumulator.is_plain(cursor))); ++i) general(i);
  return i;
}

}  // namespace dimwise::DIMWISE_TARGET
