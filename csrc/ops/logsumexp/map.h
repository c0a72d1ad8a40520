// The map that turns an element into its gradient for logsumexp. The derivative of
// y = log(sum(exp(x))) by x[i] is exp(x[i] - y), which is the softmax.
#pragma once

#include "core/map.h"
#include "simd/exp_log.h"

namespace dimwise::DIMWISE_TARGET {

// Gives exp(x - lead - excess) * slope, where lead + excess is the slice's logsumexp and `slope` is
// its gradient. Subtracting the two parts in turn avoids the rounding error of their sum.
template <class T>
struct Softmax : MapOf<T, 3> {
  template <class V>
  DIMWISE_INLINE V apply(const V (&parameters)[3], const V& x) const {
    const auto& [lead, excess, slope] = parameters;
    const V gap = gap_to_lead(x, real(lead)) - excess;
    const auto has_no_effect = is_zero(slope) | (real(x) == Component<V>(-kInfinity));
    return zero_if(has_no_effect, exp<is_double_precision<T>>(gap) * slope);
  }
};

}  // namespace dimwise::DIMWISE_TARGET
