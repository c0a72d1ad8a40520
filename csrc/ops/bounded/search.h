// Finds the bounds of some consecutive windows, from times and groups. It reads nothing outside its
// arrays, whatever they hold.
#pragma once

#include "ops/bounded/call.h"
#include "simd/lanes.h"

namespace dimwise::DIMWISE_TARGET {

// These two return the first index in [from, limit) for which `holds` is false, or else `limit`.
template <class F>
DIMWISE_INLINE int64_t by_bisection(int64_t from, int64_t limit, const F& holds) {
  while (from < limit) {
    const int64_t middle = from + (limit - from) / 2;
    holds(middle) ? from = middle + 1 : limit = middle;
  }
  return from;
}
// A bound moves on by a few steps, and no branch could predict how many. So this counts them.
template <class F>
DIMWISE_INLINE int64_t by_probing(int64_t from, int64_t limit, const F& holds) {
  while (from + 4 <= limit) {
    const int passed = holds(from) + holds(from + 1) + holds(from + 2) + holds(from + 3);
    from += passed;
    if (passed < 4) return from;
  }
  while (from < limit && holds(from)) ++from;
  return from;
}

// The steps of one group, and those among them whose windows are wanted.
struct GroupSpan {
  int64_t begin, end, first, last;
};

DIMWISE_INLINE void bounds_by_steps(const WindowBoundsCall& call, const GroupSpan span) {
  const int64_t before = call.of_integers.before;
  const int64_t after = call.ends_at_own_step ? 0 : min(call.of_integers.after, call.length);
  int64_t *const starts = call.starts, *const ends = call.ends;
  for (int64_t k = span.first; k < span.last; ++k)
    starts[k] = max(k - before, span.begin), ends[k] = min(k + 1 + after, span.end);
}

// Integers are subtracted as unsigned ones, which holds the difference of any two exactly.
template <class T>
DIMWISE_INLINE void bounds_by_times(const WindowBoundsCall& call,
                                    const WindowBoundsCall::Reach<T> reach, const GroupSpan span) {
  using Age = std::conditional_t<is_real<T>, double, uint64_t>;
  const T* const times = static_cast<const T*>(call.times.data);
  const auto oldest_within = [&](T most, int64_t* to) {
    for (int64_t k = span.first, at = span.begin; k < span.last; ++k) {
      const auto is_older = [&, now = Age(times[k])](int64_t j) {
        return now - Age(times[j]) > Age(most);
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
      const auto is_near = [&, now = Age(times[k])](int64_t j) {
        return Age(times[j]) - now <= Age(reach.after);
      };
      ends[k] = at =
          k == span.first ? by_bisection(at, span.end, is_near) : by_probing(at, span.end, is_near);
    }
  }
}

// Calls f with each group that has steps in [first, last). A step in no group gets an empty window.
template <class F>
DIMWISE_INLINE void for_groups_of_steps(const WindowBoundsCall& call, int64_t first, int64_t last,
                                        const F& f) {
  if (!call.offsets) return f(GroupSpan{0, call.length, first, last});
  for (int64_t k = first, passed = 0; k < last;) {
    const auto has_started = [&](int64_t g) { return call.offsets[g] <= k; };
    passed = k == first ? by_bisection(passed, call.groups + 1, has_started)
                        : by_probing(passed, call.groups + 1, has_started);
    const int64_t end =
        passed > call.groups ? call.length : clamp(call.offsets[passed], k + 1, call.length);
    const int64_t stop = min(end, last);
    if (passed > 0 && passed <= call.groups)
      f(GroupSpan{clamp(call.offsets[passed - 1], int64_t{0}, k), end, k, stop}), k = stop;
    for (; k < stop; ++k) call.starts[k] = call.ends[k] = k;
  }
}

DIMWISE_INLINE void find_bounds(const WindowBoundsCall& call, const GroupSpan& span) {
  if (!call.times.data) return bounds_by_steps(call, span);
  call.times.dtype == DType::Double ? bounds_by_times(call, call.of_floats, span)
                                    : bounds_by_times(call, call.of_integers, span);
}

}  // namespace dimwise::DIMWISE_TARGET
