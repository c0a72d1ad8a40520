// Finds the groups that some consecutive steps lie in, from the groups' offsets. It stays within
// the offsets and the length, whatever the offsets hold.
#pragma once

#include "core/context.h"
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

// The steps [begin, end) of one group, and those among them that were asked for, [first, last).
struct GroupSpan {
  int64_t begin, end, first, last;
  bool is_group = true;  // If false, these steps are in no group, and the two ranges are equal.
};

// Calls f with each span of the steps [first, last), in order.
template <class F>
DIMWISE_INLINE void for_spans_of(const Segments& segments, int64_t first, int64_t last,
                                 const F& f) {
  const auto [offsets, groups, length] = segments;
  DIMWISE_NO_UNROLL
  for (int64_t k = first, passed = 0; k < last;) {
    GroupSpan span{0, length, k, last};
    if (const int64_t* const starts = offsets) {
      const auto has_started = [&](int64_t g) { return starts[g] <= k; };
      passed = k == first ? by_bisection(passed, groups + 1, has_started)
                          : by_probing(passed, groups + 1, has_started);
      span.end = passed > groups ? length : clamp(starts[passed], k + 1, length);
      span.last = min(span.end, last);
      span.is_group = passed > 0 && passed <= groups;
      span.begin = span.is_group ? clamp(starts[passed - 1], int64_t{0}, k) : k;
      if (!span.is_group) span.end = span.last;
    }
    f(span);
    k = span.last;
  }
}

}  // namespace dimwise::DIMWISE_TARGET
