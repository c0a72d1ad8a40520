// The adjoint of ffill and bfill on a GPU, which takes the input and the results' gradient, and
// gives the input's gradient. See core/scan_adjoint.h.
#pragma once

#include "ops/fill/accumulator.h"
#include "ops/recurrence/transpose.h"

namespace dimwise::DIMWISE_TARGET {

// A NaN that was filled passes its gradient back to the previous step. An element that is not NaN
// keeps all the gradient that reaches it. A step's record says whether it lies beyond the limit,
// and so was not filled.
template <class T>
struct FillGradient : LastValue<T> {
  using Lane = ComputeType<T>;
  using Last = StateOf<LastValue<T>>;
  using Record = int;

  TransposedRecurrence<T> transpose{};

  DIMWISE_INLINE bool needs_records() const { return is_finite(this->limit); }
  DIMWISE_INLINE Last restored(const Lane (&age)[1]) const { return {Lane{}, real(age[0])}; }
  template <class Elements>
  DIMWISE_INLINE Last total(int count, const Elements& x) const {
    Last state = this->template empty<Lane>();
    DIMWISE_NO_UNROLL
    for (int i = 0; i < count; ++i) this->add(state, x(i));
    return state;
  }
  template <class V>
  DIMWISE_INLINE Last resume(const Last& before) const {
    return before;
  }
  DIMWISE_INLINE Record record(Last& state, const Lane& x) const {
    this->add(state, x);
    return state.age > this->limit;
  }

  DIMWISE_INLINE Lane factor(Record is_stale, const Lane& x) const {
    return constant<Lane>(is_nan(x) && !is_stale ? 1 : 0);
  }
  DIMWISE_INLINE Lane gradient(const Lane& sum, Record /*is_stale*/, const Lane& x) const {
    return zero_if(is_nan(x), sum);
  }
};

}  // namespace dimwise::DIMWISE_TARGET
