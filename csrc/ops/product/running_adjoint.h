// The GPU's adjoint of a running product. It takes the input and the gradient of the results, and
// gives the gradient of the input. core/scan_adjoint.h describes its members.
#pragma once

#include "ops/product/running.h"
#include "ops/recurrence/transpose.h"

namespace dimwise::DIMWISE_TARGET {

// An element's gradient is the product of the elements before it, times the gradient that reaches
// its result directly and through all later results. That product is the step's Record. Nothing is
// divided, so a zero needs no special case.
template <class T>
struct CumprodGradient : RunningProduct<T> {
  using Lane = ComputeType<T>;
  using Record = Lane;

  TransposedRecurrence<T> transpose;

  DIMWISE_INLINE bool needs_records() const { return true; }
  DIMWISE_INLINE StateOf<RunningProduct<T>> restored(const Lane (&product)[1]) const {
    return {Unbounded<Lane>::of(product[0]), 0};
  }
  template <class Elements>
  DIMWISE_INLINE auto total(int count, const Elements& x) const {
    auto state = this->template empty<Lane>();
    if constexpr (AddsBlocks<RunningProduct<T>>) {
      if (count > 0) this->add_block(state, block_of(count, x, x, NoPrefetch{}, {}));
    } else {
      DIMWISE_NO_UNROLL
      for (int i = 0; i < count; ++i) this->add(state, x(i));
    }
    return state;
  }
  DIMWISE_INLINE Record record(Lane& product, const Lane& x) const {
    const Lane before = product;
    this->step(product, x);
    return before;
  }

  DIMWISE_INLINE Lane factor(const Record& /*before*/, const Lane& x) const { return conjugate(x); }
  DIMWISE_INLINE Lane gradient(const Lane& sum, const Record& before, const Lane& /*x*/) const {
    return times_or_zero(sum, conjugate(before));
  }
};

}  // namespace dimwise::DIMWISE_TARGET
