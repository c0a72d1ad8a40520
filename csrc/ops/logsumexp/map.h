// The gradient of logsumexp.
#pragma once

#include "core/map.h"
#include "simd/exp_log.h"

namespace dimwise::DIMWISE_TARGET {

// exp(x - lead - excess) * slope, where lead + excess is the slice's logsumexp.
template <class T>
struct Softmax : MapOf<T, 3> {
  template <class V>
  DIMWISE_INLINE V apply(const V (&parameters)[3], const V& x) const {
    const auto& [lead, excess, slope] = parameters;
    const V gap = lead_of(x, real(lead)) - excess;
    const auto has_no_effect = is_zero(slope) | (real(x) == Component<V>(-kInfinity));
    return zero_if(has_no_effect, exp<is_double_precision<T>>(gap) * slope);
  }
};

}  // namespace dimwise::DIMWISE_TARGET
