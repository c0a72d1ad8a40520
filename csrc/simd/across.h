// What it takes to scan across the lanes of one vector.
//
// In blocks of 2, 4, 8 and perhaps 16 lanes, the upper half takes in the last lane of the lower
// (Sklansky's scan). Unlike the usual one by shifts, this never lets a sum of non-negative terms
// decrease. Each function takes a vector, which is how an accumulator's template finds it.
#pragma once

#include "simd/vec.h"

namespace dimwise::DIMWISE_TARGET {

inline constexpr int kScanWidth = width_of<Doubles>;

// Lane i is lane Source(i) of x. Each register has to draw on just one.
template <auto Source, class T>
DIMWISE_INLINE Vec<T> permute(const Vec<T>& x) {
  constexpr int kLanes = kRegisterBytes / sizeof(T);
  const auto part = [&]<int First, int... I>(std::integer_sequence<int, I...>) {
    const Native<T> from = x.part[Source(First) / kLanes];
    return __builtin_shufflevector(from, from, (Source(First + I) % kLanes)...);
  };
  Vec<T> result;
  [&]<int... R>(std::integer_sequence<int, R...>) {
    constexpr std::make_integer_sequence<int, kLanes> kEach;
    ((result.part[R] = part.template operator()<R * kLanes>(kEach)), ...);
  }(std::make_integer_sequence<int, kRegisters>());
  return result;
}

template <class T>
DIMWISE_INLINE auto lane_numbers(const Vec<T>& /*like*/) {
  using Number = typename Vec<T>::MaskLane;
  static constexpr Number kNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return read_packed<Vec<Number>>(kNumbers);
}

// Names the halves of this many lanes.
template <int Lanes>
struct Halves {
  static constexpr int end_of_lower(int lane) { return lane & Lanes ? (lane & -Lanes) - 1 : lane; }
};

template <class T, class F>
DIMWISE_INLINE void for_halves(const Vec<T>& /*like*/, const F& f) {
  f(Halves<1>{}), f(Halves<2>{}), f(Halves<4>{});
  if constexpr (sizeof(T) == 4) f(Halves<8>{});
}

template <class T, int Lanes>
DIMWISE_INLINE auto is_in_upper_half(const Vec<T>& like, Halves<Lanes> /*halves*/) {
  return (lane_numbers(like) & Lanes) != 0;
}

// A lane in the lower half of its block stands for itself.
template <class T, int Lanes>
DIMWISE_INLINE Vec<T> end_of_lower_half(const Vec<T>& x, Halves<Lanes> /*halves*/) {
  return permute<Halves<Lanes>::end_of_lower>(x);
}

template <int Lanes>
constexpr int always_last(int /*lane*/) {
  return Lanes - 1;
}

// In every lane.
template <class T>
DIMWISE_INLINE Vec<T> last_lane(const Vec<T>& x) {
  return permute<always_last<width_of<Vec<T>>>>(x);
}

}  // namespace dimwise::DIMWISE_TARGET
