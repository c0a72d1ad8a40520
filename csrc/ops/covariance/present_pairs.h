// The kernels of slope, nancovariance and nancorrelation, which are those of a group that holds the
// whole slice. The accumulator takes pairs and skips those that have a NaN, and the map gives a
// gradient.
#pragma once

#include "ops/group/gradient.h"

namespace dimwise::DIMWISE_TARGET {

template <class T>
using GroupOfPairs =
    std::conditional_t<is_double_precision<T>, OfGroup<MomentsOf<CompensatedFor<T>, 2, 2>, T>,
                       NarrowGroupMoments<2, 2>>;

// It gives the statistic, or with Pass::Slopes the five parameters of PairGradient.
template <class T>
struct OfPairs : GroupOfPairs<T> {
  using Outputs = Types<double>;
  using Statistics = Types<double, double, double, double, double>;

  template <class State, class Block>
    requires(!is_double_precision<T>)
  DIMWISE_INLINE void add_block(State& state, const Block& block) const {
    if (block.length > 0) this->add_rows(state, block);
  }
  template <int K, class V>
  DIMWISE_INLINE V finish(const StateOf<GroupOfPairs<T>, V>& state) const {
    return this->result(state, K, V(1));
  }
};

// Its parameters are those of PairGradient, and then the result's own gradient.
template <class T>
struct PresentPairsGradient : MapOf<T, 6> {
  template <class V>
  DIMWISE_INLINE V apply(const V (&p)[6], const V& x, const V& y = V(0)) const {
    return times_or_zero(PairGradient<T>{}.template apply<V>({p[0], p[1], p[2], p[3], p[4]}, x, y),
                         p[5]);
  }
};

}  // namespace dimwise::DIMWISE_TARGET
