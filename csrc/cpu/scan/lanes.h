// Scans across the lanes of one vector, for the scanners that allow it.
//
// In blocks of 2, 4 and then 8 lanes, the upper half takes in the last lane of the lower
// (Sklansky's scan). Unlike the usual one by shifts, this never lets a sum of non-negative terms
// decrease.
#pragma once

#include "simd/vec.h"
#include "ops/extreme/running.h"
#include "ops/sum/running.h"

namespace dimwise::DIMWISE_TARGET {

inline constexpr int kScanWidth = width_of<Doubles>;

// Lane i is lane Source(i) of x. Each register has to draw on just one.
template <auto Source, class T>
DIMWISE_INLINE Vec<T> permute(const Vec<T>& x) {
  constexpr int kLanes = kScanWidth / kRegisters;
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

constexpr int last_lane(int /*lane*/) { return kScanWidth - 1; }

// A lane in the lower half of its block stands for itself.
template <int Half>
constexpr int end_of_lower_half(int lane) {
  return lane & Half ? (lane & -Half) - 1 : lane;
}

DIMWISE_INLINE Mask lane_numbers() {
  constexpr int64_t kNumbers[kScanWidth] = {0, 1, 2, 3, 4, 5, 6, 7};
  return bit_cast<Mask>(kNumbers);
}

template <class F>
DIMWISE_INLINE void for_halves(const F& f) {
  f.template operator()<1>(), f.template operator()<2>(), f.template operator()<4>();
}

// step(state, x) moves a state that is the same in every lane past all the lanes of x, and
// gives the state that each lane of x has. `kKeepsOrder` says that a total depends on the order.
template <class Scanner>
struct Across {
  static constexpr bool kExists = false;
};

// Compensation would cost three times over here.
template <class T>
  requires(!is_double_precision<T> && !is_complex<T>)
struct Across<Cumsum<T>> {
  static constexpr bool kExists = true, kKeepsOrder = false;

  template <class State, class V>
  DIMWISE_INLINE static State step(State& state, V x) {
    for_halves([&]<int Half> {
      x = x + keep_if((lane_numbers() & Half) != Mask(0), permute<end_of_lower_half<Half>>(x));
    });
    State there = state;
    there.step(x);
    state.step(permute<last_lane>(x));
    return there;
  }
};

template <class T, bool IsMax>
struct Across<Cumextreme<T, IsMax>> {
  static constexpr bool kExists = true, kKeepsOrder = true;

  template <class State, class V>
  DIMWISE_INLINE static State step(State& state, const V& x) {
    if (!any(state.yields_to(x))) {  // as is usual, far into a line
      state.count = state.count + kScanWidth;
      return state;
    }
    State own{x, lane_numbers(), Mask(kScanWidth)};
    for_halves([&]<int Half> {
      State earlier{permute<end_of_lower_half<Half>>(own.best),
                    permute<end_of_lower_half<Half>>(own.index), Mask(0)};
      earlier.merge(own);
      own = earlier;
    });
    State there = state;
    there.merge(own);
    state = {permute<last_lane>(there.best), permute<last_lane>(there.index), there.count};
    return there;
  }
};

}  // namespace dimwise::DIMWISE_TARGET
