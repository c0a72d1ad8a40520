// Elementwise maps with float64 parameters for each slice, which is how a reduction's derivative
// gets back to its input. To the loops they are stencils of one tap, with the parameters as sides.
// A GPU's thread keeps those for a whole slice, so for narrow types it divides only once.
#pragma once

#include "core/stencil.h"
#include "ops/map/call.h"
#include "simd/exp_log.h"

namespace dimwise::DIMWISE_TARGET {

template <class T, int Parameters>
struct Elementwise {
  using Element = T;
  using Lane = ComputeType<T>;
  using Result = T;
  using Side = Lane;
  static constexpr int kTaps = 1, kSides = Parameters;
  static constexpr bool kIsPointwise = true;

  DIMWISE_INLINE Tap tap(int64_t /*i*/, int /*k*/) const { return {kInput, 0}; }
  DIMWISE_INLINE Tap side(int64_t /*i*/, int k) const { return {kMapParameters, k}; }
  DIMWISE_INLINE int64_t piece_end(int64_t /*i*/) const { return INT64_MAX; }
};

template <class T>
struct Quotient : Elementwise<T, 1> {
  template <class V>
  DIMWISE_INLINE V apply(int64_t /*i*/, const V (&x)[1], const V (&divisor)[1]) const {
    if constexpr (has_narrow_runs<T>) return x[0] * (1 / divisor[0]);
    return x[0] / divisor[0];
  }
};

// (x - centre - residual) / unit * slope + offset. A slope of 0 ignores x, whatever it is.
template <class T>
struct Affine : Elementwise<T, 5> {
  template <class V>
  DIMWISE_INLINE V apply(int64_t /*i*/, const V (&x)[1], const V (&parameters)[5]) const {
    const auto& [centre, residual, unit, slope, offset] = parameters;
    const V distance = (x[0] - centre) - residual;
    const V term = has_narrow_runs<T> ? distance * (slope / unit) : distance / unit * slope;
    return zero_if(is_zero(slope), term) + offset;
  }
};

// exp(x - lead - excess) * slope, where lead + excess is the slice's logsumexp.
template <class T>
struct Softmax : Elementwise<T, 3> {
  template <class V>
  DIMWISE_INLINE V apply(int64_t /*i*/, const V (&x)[1], const V (&parameters)[3]) const {
    const auto& [lead, excess, slope] = parameters;
    const V gap = lead_of(x[0], real(lead)) - excess;
    const auto has_no_effect = is_zero(slope) | (real(x[0]) == Component<V>(-kInfinity));
    return zero_if(has_no_effect, exp<is_double_precision<T>>(gap) * slope);
  }
};

}  // namespace dimwise::DIMWISE_TARGET
