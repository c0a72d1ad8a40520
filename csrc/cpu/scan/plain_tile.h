// Finds out where the steps of a tile can take the plain path (core/plain_scan.h). x(i) gives step
// i of a vector of lanes, and all the lanes take the same path.
#pragma once

#include "core/plain_scan.h"
#include "simd/load_store.h"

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

// The same for all the lanes of a tile, which is cheaper: it reads them in the order of memory, in
// their own width. It gives up at the first step that has an element which is not finite.
template <class T>
DIMWISE_INLINE bool is_finite_tile(const T* data, int64_t pitch, int64_t steps, int64_t lanes) {
  using V = Vec<T>;
  constexpr int64_t kWidth = width_of<V>;
  if (pitch == lanes) lanes *= std::exchange(steps, 1);
  if (lanes < kWidth) return false;
  V even = 0, odd = 0;
  for (int64_t i = 0; i < steps; ++i, data += pitch) {
    int64_t j = 0;
    for (; j + 2 * kWidth <= lanes; j += 2 * kWidth)
      even = even + load<V>(data + j), odd = odd + load<V>(data + j + kWidth);
    for (; j < lanes; j += kWidth) even = even + load<V>(data + min(j, lanes - kWidth));
    if (!all(is_finite(even + odd))) return false;
  }
  return true;
}

// Calls general(i), which must move `cursor`, for each step before the plain path can start.
// Returns the number of those steps.
template <class A, class Cursor, class Elements, class F>
DIMWISE_INLINE int64_t until_plain(const A& accumulator, const Cursor& cursor, int64_t steps,
                                   const Elements& x, bool is_known_finite, const F& general) {
  int64_t i = 0;
  if constexpr (HasPlainPath<A>) {
    const bool is_all_finite = is_known_finite || are_finite(steps, x);
    for (; i < steps && !(is_all_finite && all(accumulator.is_plain(cursor))); ++i) general(i);
  } else {
    for (; i < steps; ++i) general(i);
  }
  return i;
}

// Calls f with a function of x that takes a plain step from `cursor`, and returns its result.
template <class A, class Cursor, class F>
DIMWISE_INLINE void with_plain_step(const A& accumulator, Cursor& cursor, const F& f) {
  if constexpr (BecomesSteady<A>) {
    if (all(accumulator.is_steady(cursor))) return f(accumulator.steady_step(cursor));
  }
  f([&](const auto& x) { return accumulator.step_plainly(cursor, x); });
}

}  // namespace dimwise::DIMWISE_TARGET
