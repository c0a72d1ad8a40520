// Twice<Doubles> is two vectors of float64 lanes side by side, with the same operations. A loop
// over float32 elements uses it to read and write a whole cache line at each step.
#pragma once

#include "simd/load_store.h"
#include "simd/refined.h"

namespace dimwise::DIMWISE_TARGET {

template <class V>
struct Twice {
  using Lane = typename V::Lane;

  V low, high;

  Twice() = default;
  DIMWISE_INLINE Twice(const V& low, const V& high) : low(low), high(high) {}
  DIMWISE_INLINE Twice(Lane x) : low(x), high(x) {}

  friend DIMWISE_INLINE Twice operator-(const Twice& a) { return {-a.low, -a.high}; }

#define DIMWISE_OPERATOR(Result, op)                                                \
  friend DIMWISE_INLINE Twice<Result> operator op(const Twice& a, const Twice& b) { \
    return {a.low op b.low, a.high op b.high};                                      \
  }
  DIMWISE_OPERATOR(V, +)
  DIMWISE_OPERATOR(V, -)
  DIMWISE_OPERATOR(V, *)
  DIMWISE_OPERATOR(V, /)
  DIMWISE_OPERATOR(V, &)
  DIMWISE_OPERATOR(V, |)
  DIMWISE_OPERATOR(Mask, <)
  DIMWISE_OPERATOR(Mask, <=)
  DIMWISE_OPERATOR(Mask, >)
  DIMWISE_OPERATOR(Mask, >=)
  DIMWISE_OPERATOR(Mask, ==)
  DIMWISE_OPERATOR(Mask, !=)
#undef DIMWISE_OPERATOR
};

template <class V>
inline constexpr int width_of<Twice<V>> = 2 * width_of<V>;

// Defines `name` for Twice, as that function of each half.
#define DIMWISE_BY_HALVES(name)                                                 \
  template <class First, class... More>                                         \
  DIMWISE_INLINE auto name(const Twice<First>& x, const Twice<More>&... more) { \
    return Twice{name(x.low, more.low...), name(x.high, more.high...)};         \
  }
DIMWISE_BY_HALVES(abs)
DIMWISE_BY_HALVES(mul_add)
DIMWISE_BY_HALVES(select)
DIMWISE_BY_HALVES(keep_if)
DIMWISE_BY_HALVES(zero_if)
DIMWISE_BY_HALVES(to_bits)
DIMWISE_BY_HALVES(from_bits)
#undef DIMWISE_BY_HALVES

#define DIMWISE_BY_HALVES(name)                                 \
  DIMWISE_INLINE Twice<Doubles> name(const Twice<Doubles>& x) { \
    return {name(x.low), name(x.high)};                         \
  }
DIMWISE_BY_HALVES(refined_reciprocal)
DIMWISE_BY_HALVES(refined_reciprocal_root)
DIMWISE_BY_HALVES(root_for_float)
#undef DIMWISE_BY_HALVES

template <class V>
DIMWISE_INLINE bool any(const Twice<V>& mask) {
  return any(mask.low | mask.high);
}
template <class V>
DIMWISE_INLINE bool all(const Twice<V>& mask) {
  return all(mask.low & mask.high);
}

template <class V, class T>
  requires std::same_as<V, Twice<Doubles>>
DIMWISE_INLINE V load(const T* from) {
  return {load<Doubles>(from), load<Doubles>(from + width_of<Doubles>)};
}
DIMWISE_INLINE void store(float* to, const Twice<Doubles>& x) {
  store(to, narrowed(x.low, x.high));
}

// Whether a loop over elements of type T has the registers for twice this state.
template <class T, class State>
inline constexpr bool suits_twice =
    sizeof(T) == 4 && sizeof(State) * kRegisters * kRegisters <= 8 * kVecBytes;

}  // namespace dimwise::DIMWISE_TARGET
