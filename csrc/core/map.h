// A map is a function of one element and of parameters that its slice shares, written once for both
// devices. It is how a reduction's derivative gets back to its input.
//
//   Element, Lane, Result      the types that it reads, computes in and writes
//   kParameters                how many of the plan's parameters it takes, as lanes
//   prepare(parameters)        rewrites the parameters once for many elements; divisions go here
//   apply(parameters, x)       the result
//   apply(parameters, x, y)    the same, for a call with a second operand, if it can have one
//   apply(parameters, x, y, z) the same with a third operand, which only a GPU reads
#pragma once

#include "core/plan.h"
#include "simd/complex.h"
#include "simd/convert.h"

namespace dimwise::DIMWISE_TARGET {

template <class M>
concept Map = std::is_trivially_copyable_v<M> && M::kParameters <= kMostParameters &&
              requires(const M map, typename M::Lane x, typename M::Lane (&p)[M::kParameters]) {
                typename M::Element;
                typename M::Result;
                map.prepare(p);
                map.apply(p, x);
              };

template <class M>
concept TakesSecondOperand = requires(
    const M map, typename M::Lane x, typename M::Lane (&p)[M::kParameters]) { map.apply(p, x, x); };

template <class M>
concept TakesThirdOperand =
    requires(const M map, typename M::Lane x, typename M::Lane (&p)[M::kParameters]) {
      map.apply(p, x, x, x);
    };

// A base class with the types that most maps have, and a prepare() that does nothing.
template <class T, int Parameters>
struct MapOf {
  using Element = T;
  using Lane = ComputeType<T>;
  using Result = T;
  static constexpr int kParameters = Parameters;

  template <class V>
  DIMWISE_INLINE void prepare(V (& /*parameters*/)[Parameters]) const {}
};

// Multiplies a map's result by the second operand. A weight of 0 gives 0, whatever the element is.
template <class Plain>
struct TimesWeight : Plain {
  using Plain::apply;

  template <class V>
  DIMWISE_INLINE V apply(const V (&parameters)[Plain::kParameters], const V& x,
                         const V& weight) const {
    return times_or_zero(Plain::apply(parameters, x), weight);
  }
};

}  // namespace dimwise::DIMWISE_TARGET
