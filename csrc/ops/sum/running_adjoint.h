// The scan that gives the gradient of nancumsum on a GPU, from the incoming gradient and
// nancumsum's input.
#pragma once

#include "ops/sum/running.h"

namespace dimwise::DIMWISE_TARGET {

// This is the running sum of the incoming gradient, in the direction opposite to nancumsum's. It
// gives 0 where the second input is NaN.
template <class T>
struct NancumsumGradient : RunningSum<T> {
  using Base = RunningSum<T>;
  using Lane = ComputeType<T>;
  using Inputs = Types<T, T>;

  struct Cursor {
    SumOf<T, Lane> sum;
    Lane result;
  };

  bool exclusive;

  DIMWISE_INLINE void add(StateOf<Base>& state, const Lane& grad, const Lane& /*x*/) const {
    Base::add(state, grad);
  }
  template <class V>
  DIMWISE_INLINE Cursor resume(const StateOf<Base>& before) const {
    return {Base::template resume<V>(before).sum, {}};
  }
  DIMWISE_INLINE void step(Cursor& cursor, const Lane& grad, const Lane& x) const {
    const Lane before = cursor.sum.value();
    cursor.sum.add(grad);
    cursor.result = zero_if(is_nan(x), exclusive ? before : cursor.sum.value());
  }
  template <int, class V>
  DIMWISE_INLINE V read(const Cursor& cursor) const {
    return cursor.result;
  }
};

}  // namespace dimwise::DIMWISE_TARGET
