// The accumulator for float64 sums of a few terms, such as the coordinates of points. So few
// roundings need no compensation, which would take most of the time.
#pragma once

#include "core/accumulator.h"

namespace dimwise::DIMWISE_TARGET {

struct ShortSum {
  using Inputs = Types<double>;
  using Outputs = Types<double>;
  using Lane = double;
  static constexpr bool kOrdered = false;
  template <class V>
  using State = V;

  // A block has to be a whole slice, or an overflow between two could not be undone.
  static bool serves(const Plan& plan) {
    return plan.phase == Phase::Whole && plan.along.rank() == 1 && plan.length < kNeverCut &&
           !plan.has(output_slot(1));
  }

  template <class V>
  DIMWISE_INLINE V empty() const {
    return V(0);
  }
  template <class V, class Block>
  DIMWISE_INLINE void add_block(V& state, const Block& block) const {
    const auto total = [&](const auto& terms) {
      return terms.fold(0, terms.length, V(0), terms, [](const V& a, const V& b) { return a + b; });
    };
    V sum = total(block);
    if (!all(is_finite(sum))) [[unlikely]] {
      const V scaled = total(block.again().map([](const V& x) { return x * V(1. / kNeverCut); }));
      sum = select(is_finite(sum), sum, scaled * V(kNeverCut));
    }
    state = state + sum;
  }
  template <class V>
  DIMWISE_INLINE void merge(V& state, const V& other) const {
    state = state + other;
  }
  template <int, class V>
  DIMWISE_INLINE V finish(const V& state) const {
    return state;
  }
};

}  // namespace dimwise::DIMWISE_TARGET
