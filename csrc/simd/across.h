// Building blocks for a prefix scan across the lanes of one vector: a Vec goes in, and a Vec with
// permuted lanes or a lane mask comes out.
//
// The scan is Sklansky's ("Conditional-sum addition logic", 1960). In blocks of 2, 4, 8 and perhaps
// 16 lanes, each lane of the upper half is combined with the last lane of the lower half. Because a
// whole half adds the same value, and rounding is monotonic, prefix sums of non-negative terms
// never decrease. The usual scan by shifts groups each lane's terms differently and lacks that
// property.
//
// Every function takes a vector, even if it only needs the type, so that an accumulator's template
// finds the function by argument-dependent lookup.
#pragma once

#include "simd/vec.h"

namespace dimwise::DIMWISE_TARGET {

inline constexpr int kScanWidth = width_of<Doubles>;

// Returns the vector whose lane i is lane Source(i) of x. All lanes of one result register must
// come from the same register of x.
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

// Tag for the round of the scan in which each half of a block has `Lanes` lanes.
template <int Lanes>
struct Halves {
  // For a lane in an upper half, clearing the low bits gives that half's first lane, and the lane
  // before that one ends the lower half.
  static constexpr int end_of_lower(int lane) { return lane & Lanes ? (lane & -Lanes) - 1 : lane; }
};

// Calls f(Halves<n>{}) for each round of the scan, in order.
template <class T, class F>
DIMWISE_INLINE void for_halves(const Vec<T>& /*like*/, const F& f) {
  f(Halves<1>{}), f(Halves<2>{}), f(Halves<4>{});
  if constexpr (sizeof(T) == 4) f(Halves<8>{});
}

template <class T, int Lanes>
DIMWISE_INLINE auto is_in_upper_half(const Vec<T>& like, Halves<Lanes> /*halves*/) {
  return (lane_numbers(like) & Lanes) != 0;
}

// Gives each lane of an upper half the last lane of its lower half. The lanes of a lower half keep
// their own values.
template <class T, int Lanes>
DIMWISE_INLINE Vec<T> end_of_lower_half(const Vec<T>& x, Halves<Lanes> /*halves*/) {
  return permute<Halves<Lanes>::end_of_lower>(x);
}

template <int Lanes>
constexpr int always_last(int /*lane*/) {
  return Lanes - 1;
}

// Broadcasts the last lane of x to every lane.
template <class T>
DIMWISE_INLINE Vec<T> last_lane(const Vec<T>& x) {
  return permute<always_last<width_of<Vec<T>>>>(x);
}

}  // namespace dimwise::DIMWISE_TARGET
