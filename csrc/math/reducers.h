// Which reducer serves a call.
//
// A reducer has
//   Element, Lane          the type it reads, and the type it computes in
//   Result, SecondResult   the types it gives, before they are cast to the tensors' dtypes
//   State<V>               a summary of some elements, made only of 8-byte lanes, with
//     empty()
//     absorb(length, load, tick)   takes in load(0) ... load(length - 1), at most kLongestRun of
//                                  them, calling tick() once in every kElementsPerTick
//     merge(other)
//   result<V>(state), second_result<V>(state)
#pragma once

#include "core/kernels.h"
#include "math/variance.h"

namespace dimwise::DIMWISE_TARGET {

inline constexpr int kLongestRun = 256;
inline constexpr int kElementsPerTick = 4;

template <class Run>
void with_reducer(const ReduceCall& call, const Plan& plan, const Run& run) {
  const double divisor = max(0.0, double(plan.along.count()) - call.correction);
  with_type(FloatingTypes{}, call.dtype,
            [&]<class T>() { run(Variance<T>{divisor, call.op == Reduction::StandardDeviation}); });
}

}  // namespace dimwise::DIMWISE_TARGET
