// A vector of complex numbers, held as one vector of real parts and one of imaginary parts, with
// loads from and stores to interleaved memory. It supports the branch-free operations of complex.h.
#pragma once

#include "simd/complex.h"
#include "simd/load_store.h"

namespace dimwise::DIMWISE_TARGET {

using Complexes = Complex<Doubles>;

template <>
inline constexpr int width_of<Complexes> = width_of<Doubles>;
template <class U>
struct Rebind<Complexes, U> {
  using Type = Vec<U>;
  using Lane = Complex128;
};

DIMWISE_INLINE Mask operator==(const Complexes& a, const Complexes& b) {
  return (a.re == b.re) & (a.im == b.im);
}
DIMWISE_INLINE Mask is_nan(const Complexes& z) { return is_nan(z.re) | is_nan(z.im); }
DIMWISE_INLINE Complexes select(const Mask& mask, const Complexes& a, const Complexes& b) {
  return {select(mask, a.re, b.re), select(mask, a.im, b.im)};
}

// Loads from[First], from[First + 2], ... as float64 lanes: the real parts of interleaved complex
// numbers if First is 0, and the imaginary parts if it is 1.
template <int First, class R, int... I>
DIMWISE_INLINE Doubles load_alternate(const R* from, std::integer_sequence<int, I...> /*lanes*/) {
  constexpr int kLanes = sizeof...(I);
  const auto part = [&](int r) {
    const auto some = [&](int k) { return read_packed<Native<R, kLanes>>(from + k * kLanes); };
    const auto picked = __builtin_shufflevector(some(2 * r), some(2 * r + 1), (2 * I + First)...);
    if constexpr (std::is_same_v<R, float>) {
      return native::widen(picked);
    } else {
      return picked;
    }
  };
  DIMWISE_EACH_REGISTER(double, part(r));
}

template <std::same_as<Complexes> V, class R>
DIMWISE_INLINE V load(const Complex<R>* from) {
  constexpr std::make_integer_sequence<int, kRegisterBytes / sizeof(double)> kLanes;
  return {load_alternate<0>(&from->re, kLanes), load_alternate<1>(&from->re, kLanes)};
}

template <class R>
DIMWISE_INLINE void store(Complex<R>* to, const Complexes& z) {
  R re[width_of<Doubles>], im[width_of<Doubles>];
  store(re, z.re), store(im, z.im);
  for (int j = 0; j < width_of<Doubles>; ++j) to[j] = {re[j], im[j]};
}

}  // namespace dimwise::DIMWISE_TARGET
