// The map that gives z-scores from the statistics of a whole slice.
#pragma once

#include "ops/group/zscore.h"

namespace dimwise::DIMWISE_TARGET {

// Makes ZScoreMap's parameters from a slice's mean, its residual, the deviation with no correction,
// which cannot overflow, and the count.
template <class T>
struct ZScoreOfSlice : ZScoreMap<T, 4> {
  double correction, eps;

  template <class V>
  DIMWISE_INLINE void prepare(V (&p)[4]) const {
    const V deviation = p[2], count = p[3];
    V scale(1);
    if constexpr (is_double_precision<T>) {
      scale = select(deviation > V(0x1p250), V(0x1p-740), scale);
      scale = select((deviation < V(0x1p-250)) & (deviation > V(0)), V(0x1p740), scale);
    }
    const V scaled = deviation * scale, freedom = count - V(correction);
    const V gain = standardising_gain(scaled * scaled * (count / freedom), eps, scale);
    p[0] = p[0] * scale, p[1] = p[1] * scale, p[3] = scale;
    p[2] = select((freedom <= V(0)) | is_zero(count), V(kGainOfTooFew), gain);
  }
};

}  // namespace dimwise::DIMWISE_TARGET
