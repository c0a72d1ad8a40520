// The maps that give z-scores from the statistics of a whole slice or of a group.
#pragma once

#include "core/map.h"
#include "stats/standardiser.h"

namespace dimwise::DIMWISE_TARGET {

// The gain of a slice or group that has too few values.
inline constexpr double kGainOfTooFew = -1;

// Its parameters are the members of a Standardiser. Narrow elements need no scale.
template <class T, int Parameters = is_double_precision<T> ? 4 : 3>
struct ZScoreMap : MapOf<T, Parameters> {
  static constexpr int kInputs = 1;

  double filler;

  template <class V>
  DIMWISE_INLINE V apply(const V (&p)[Parameters], const V& x) const {
    const Standardiser<V> standardise{p[0], p[1], p[2],
                                      is_double_precision<T> ? p[Parameters - 1] : V(1)};
    return select(standardise.gain == V(kGainOfTooFew), V(filler), standardise(x));
  }
};

// Makes those parameters from a slice's mean, its residual, the deviation with no correction, which
// cannot overflow, and the count.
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
