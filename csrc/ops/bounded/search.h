// Finds the bounds of some consecutive windows, from times and groups. It reads nothing outside its
// arrays, whatever they hold.
#pragma once

#include "core/segments.h"
#include "ops/bounded/call.h"

namespace dimwise::DIMWISE_TARGET {

DIMWISE_INLINE void bounds_by_steps(const WindowBoundsCall& call, const GroupSpan span) {
  const int64_t before = call.of_integers.before;
  const int64_t after =
      call.ends_at_own_step ? 0 : min(call.of_integers.after, call.segments.length);
  int64_t *const starts = call.starts, *const ends = call.ends;
  for (int64_t k = span.first; k < span.last; ++k)
    starts[k] = max(k - before, span.begin), ends[k] = min(k + 1 + after, span.end);
}

// Integers are subtracted as unsigned ones, which holds the difference of any two exactly.
template <class T>
using Age = std::conditional_t<is_real<T>, double, uint64_t>;

template <class T>
DIMWISE_INLINE void bounds_by_times(const WindowBoundsCall& call,
                                    const WindowBoundsCall::Reach<T> reach, const GroupSpan span) {
  const T* const times = static_cast<const T*>(call.times.data);
  const auto oldest_within = [&](T most, int64_t* to) {
    for (int64_t k = span.first, at = span.begin; k < span.last; ++k) {
      const auto is_older = [&, now = Age<T>(times[k])](int64_t j) {
        return now - Age<T>(times[j]) > Age<T>(most);
      };
      to[k] = at = k == span.first ? by_bisection(at, k, is_older) : by_probing(at, k, is_older);
    }
  };
  oldest_within(reach.before, call.starts);

  int64_t* const ends = call.ends;
  if (call.ends_at_own_step) {
    for (int64_t k = span.first; k < span.last; ++k) ends[k] = k + 1;
  } else if (reach.after < 0) {
    oldest_within(0, ends);
  } else {
    for (int64_t k = span.first, at = k; k < span.last; ++k) {
      const auto is_near = [&, now = Age<T>(times[k])](int64_t j) {
        return Age<T>(times[j]) - now <= Age<T>(reach.after);
      };
      ends[k] = at =
          k == span.first ? by_bisection(at, span.end, is_near) : by_probing(at, span.end, is_near);
    }
  }
}

template <class T>
DIMWISE_INLINE void intervals_of(const WindowBoundsCall& call, const GroupSpan span) {
  const T* const times = static_cast<const T*>(call.times.data);
  double* const to = call.intervals;
  for (int64_t k = span.first; k < span.last; ++k)
    to[k] = span.is_group && k > span.begin ? double(Age<T>(times[k]) - Age<T>(times[k - 1])) : 0;
}

// A step in no group gets an empty window.
DIMWISE_INLINE void find_bounds(const WindowBoundsCall& call, const GroupSpan& span) {
  const bool has_floats = call.times.dtype == DType::Double;
  if (call.intervals) {
    has_floats ? intervals_of<double>(call, span) : intervals_of<int64_t>(call, span);
  } else if (!span.is_group) {
    for (int64_t k = span.first; k < span.last; ++k) call.starts[k] = call.ends[k] = k;
  } else if (!call.times.data) {
    bounds_by_steps(call, span);
  } else {
    has_floats ? bounds_by_times(call, call.of_floats, span)
               : bounds_by_times(call, call.of_integers, span);
  }
}

}  // namespace dimwise::DIMWISE_TARGET
