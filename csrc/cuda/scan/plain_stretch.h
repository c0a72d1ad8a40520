// The stretch (see stretch.h) of an accumulator that has a plain path (core/plain_scan.h). A thread
// first checks whether its elements are all finite, and then chooses the path for itself.
#pragma once

#include "core/plain_scan.h"
#include "cuda/scan/stretch.h"

namespace dimwise::DIMWISE_TARGET {

template <class A>
struct PlainStretch {
  using Element = ElementOf<A>;
  using Lane = typename A::Lane;

  SharedSpan<Element> values;
  int count;
  bool is_all_finite;

  // Finite elements whose sum overflows merely take the general path.
  __device__ __forceinline__ PlainStretch(SharedSpan<Element> values, int count)
      : values(values), count(count) {
    Element sum = 0;
    in_batches<8>(count, [&](int i) { sum += values[i]; });
    is_all_finite = is_finite(sum);
  }

  __device__ __forceinline__ StateOf<A> total(const A& accumulator) const {
    const auto term = [x = values](int i) { return convert<Lane>(x[i]); };
    if (is_all_finite && count > 0) return accumulator.template plain_total<Lane>(count, term);
    auto state = accumulator.template empty<Lane>();
    in_batches<1>(count, [&](int i) {
      DIMWISE_PATH("total a stretch that is not finite");
      accumulator.add(state, term(i));
    });
    return state;
  }

  // Calls general(i), which must move `cursor`, for each step before the plain path can start.
  // Returns the number of those steps.
  template <class Cursor, class F>
  __device__ __forceinline__ int until_plain(const A& accumulator, const Cursor& cursor,
                                             const F& general) const {
    int i = 0;
    DIMWISE_NO_UNROLL
    for (; i < count && !(is_all_finite && accumulator.is_plain(cursor)); ++i) general(i);
    return i;
  }

  template <class Cursor>
  __device__ __forceinline__ void scan(const A& accumulator, Cursor& cursor,
                                       bool /*exclusive*/) const {
    const int head = until_plain(accumulator, cursor, [&](int i) {
      step(accumulator, cursor, convert<Lane>(values[i]));
      values[i] = convert<Element>(output_at<0, Lane>(accumulator, cursor));
    });
    read_ahead(
        head, count, [&](int i) { return values[i]; },
        [&](int i, Element x) {
          DIMWISE_PATH("scan on the plain path");
          values[i] = convert<Element>(accumulator.step_plainly(cursor, convert<Lane>(x)));
        });
  }
};

// Such an accumulator has one input, one output and no identity.
template <Scannable A>
  requires HasPlainPath<A>
struct Stretch<A> : PlainStretch<A> {
  using Unused = SharedSpan<None>;

  __device__ __forceinline__ Stretch(SharedSpan<ElementOf<A>> values, Unused /*paired*/,
                                     Unused /*third*/, Unused /*extra*/, Unused /*second*/,
                                     int count)
      : PlainStretch<A>(values, count) {}
  __device__ __forceinline__ void skip_nans() const {}
};

}  // namespace dimwise::DIMWISE_TARGET
