// The accumulator of ffill and bfill. For each step it gives the latest value that is not NaN, or
// NaN if that value is more than `limit` steps old.
#pragma once

#include "core/accumulator.h"

namespace dimwise::DIMWISE_TARGET {

template <class T>
struct LastValue {
  using Inputs = Types<T>;
  using Outputs = Types<T>;
  using Lane = ComputeType<T>;
  static constexpr bool kOrdered = true;

  template <class V>
  struct State {
    V value;           // the latest value, or NaN if there has been none
    Component<V> age;  // the number of NaNs since that value
  };

  double limit;

  template <class V>
  DIMWISE_INLINE State<V> empty() const {
    return {constant<V>(kNan), Component<V>(0)};
  }
  template <class V>
  DIMWISE_INLINE void add(State<V>& state, const V& x) const {
    const auto is_gap = is_nan(x);
    state = {select(is_gap, state.value, x), keep_if(is_gap, state.age + Component<V>(1))};
  }
  template <class V>
  DIMWISE_INLINE void merge(State<V>& state, const State<V>& later) const {
    const auto is_gap = is_nan(later.value);
    state = {select(is_gap, state.value, later.value), keep_if(is_gap, state.age) + later.age};
  }
  template <int, class V>
  DIMWISE_INLINE V finish(const State<V>& state) const {
    return select(state.age > Component<V>(limit), constant<V>(kNan), state.value);
  }

  // A checkpoint holds only the age, since the gradient does not depend on the value.
  static constexpr int kCheckpointNumbers = 1;
  DIMWISE_INLINE Lane checkpoint(const State<Lane>& state, int /*k*/) const {
    return from_real<Lane>(state.age);
  }
};

}  // namespace dimwise::DIMWISE_TARGET
