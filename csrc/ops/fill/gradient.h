// The adjoints of ffill and bfill, which take the input and the results' gradient, and give the
// input's gradient.
#pragma once

#include "ops/fill/accumulator.h"
#include "ops/recurrence/transpose.h"

namespace dimwise::DIMWISE_TARGET {

// A NaN that was filled passes its gradient back to the previous step. An element that is not NaN
// keeps all the gradient that reaches it. With no limit, that is an ordinary scan.
template <class T>
struct GapSums {
  using Inputs = Types<T, T>;
  using Outputs = Types<T>;
  using Lane = double;
  static constexpr bool kOrdered = true;

  template <class V>
  struct State {
    V passed, is_gap;  // The second is 1 if all the steps are NaN, and otherwise 0.
  };
  template <class V>
  struct Cursor {
    V passed, kept;
  };

  template <class V>
  DIMWISE_INLINE State<V> empty() const {
    return {V(0), V(1)};
  }
  template <class V>
  DIMWISE_INLINE void add(State<V>& state, const V& x, const V& grad) const {
    merge(state, State<V>{keep_if(is_nan(x), grad), keep_if(is_nan(x), V(1))});
  }
  template <class V>
  DIMWISE_INLINE void merge(State<V>& state, const State<V>& later) const {
    state = {keep_if(later.is_gap > V(0), state.passed) + later.passed,
             state.is_gap * later.is_gap};
  }

  template <class V>
  DIMWISE_INLINE Cursor<V> resume(const State<V>& before) const {
    return {before.passed, V(0)};
  }
  template <class V>
  DIMWISE_INLINE void step(Cursor<V>& cursor, const V& x, const V& grad) const {
    const V sum = cursor.passed + grad;
    cursor = {keep_if(is_nan(x), sum), zero_if(is_nan(x), sum)};
  }
  template <int, class V>
  DIMWISE_INLINE V read(const Cursor<V>& cursor) const {
    return cursor.kept;
  }
};

// The same for a GPU's engine (core/scan_adjoint.h), with any limit. A step's record says whether
// it lies beyond the limit, and so was not filled.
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
