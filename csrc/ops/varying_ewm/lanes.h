// What the loops of a varying ewm do differently for one line and for a vector of them: reading,
// writing, and finding the decays of a tile from its intervals.
#pragma once

#include "ops/varying_ewm/call.h"
#include "simd/exp_log.h"
#ifndef DIMWISE_GPU
#include "simd/load_store.h"
#endif

namespace dimwise::DIMWISE_TARGET::varying {

template <class T>
DIMWISE_INLINE void gather_lanes(double& x, const T* from, int64_t /*stride*/) {
  x = *from;
}
template <class T>
DIMWISE_INLINE void scatter_lanes(T* to, int64_t /*stride*/, double x) {
  *to = T(x);
}

// 2^x for x up to 0. It is exact for an integer, and gives 2^-1000 for any lower x.
template <class V>
DIMWISE_INLINE V halvings(const V& x) {
  const V clamped = max(x, V(-1000)), n = (clamped + V(kRoundToInteger)) - V(kRoundToInteger);
  return polynomial<ExpSeries, 13>((clamped - n) * V(kLn2High + kLn2Low)) * power_of_two(n);
}

// Whether all of these are finite, and far from overflow.
template <class V>
DIMWISE_INLINE bool are_moderate(const V* x, int count) {
  V total(0);
  DIMWISE_NO_UNROLL
  for (int i = 0; i < count; ++i) total = total + abs(x[i]);
  return all(total < V(VaryingEwmOptions::kLargeTerm));
}

template <class V>
DIMWISE_INLINE void find_decays(V* decays, const double* intervals, int count, const V& halflife) {
  DIMWISE_NO_UNROLL
  for (int i = 0; i < count; ++i) decays[i] = halvings(V(-intervals[i]) / halflife);
}

#ifndef DIMWISE_GPU
template <class T>
DIMWISE_INLINE void gather_lanes(Doubles& x, const T* from, int64_t stride) {
  if (stride == 1) return void(x = load<Doubles>(from));
  double lanes[width_of<Doubles>];
  DIMWISE_UNROLL
  for (int i = 0; i < width_of<Doubles>; ++i) lanes[i] = from[i * stride];
  x = load<Doubles>(lanes);
}
template <class T>
DIMWISE_INLINE void scatter_lanes(T* to, int64_t stride, const Doubles& x) {
  if (stride == 1) return store(to, x);
  T lanes[width_of<Doubles>];
  store(lanes, x);
  DIMWISE_UNROLL
  for (int i = 0; i < width_of<Doubles>; ++i) to[i * stride] = lanes[i];
}

// In these two, one line takes several of its own steps at a time.
DIMWISE_INLINE bool are_moderate(const double* x, int count) {
  const int whole = count & -width_of<Doubles>;
  Doubles total(0);
  for (int i = 0; i < whole; i += width_of<Doubles>) total = total + abs(load<Doubles>(x + i));
  return all(total < Doubles(VaryingEwmOptions::kLargeTerm)) &&
         are_moderate<double>(x + whole, count - whole);
}
DIMWISE_INLINE void find_decays(double* decays, const double* intervals, int count,
                                double halflife) {
  const int whole = count & -width_of<Doubles>;
  for (int i = 0; i < whole; i += width_of<Doubles>)
    store(decays + i, halvings(-load<Doubles>(intervals + i) / halflife));
  find_decays<double>(decays + whole, intervals + whole, count - whole, halflife);
}
#endif

}  // namespace dimwise::DIMWISE_TARGET::varying
