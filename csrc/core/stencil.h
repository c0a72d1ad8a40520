// A stencil is a function of neighbouring elements, written once for both devices. Its data members
// are its parameters.
//
//   Element, Lane, Result   the types that it reads, computes in and writes
//   kTaps, tap(i, k)        the elements that result i reads
//   Side                    the type of a second set of taps, or None
//   kSides, side(i, k)      where those are in kSideInput, if there are any
//   piece_end(i)            the end of the results that use i's formula, with i's taps moved along
//   apply(i, taps)          the result, for i or any other position in its piece
//
// Many lines share their sides, so a stencil that has some does its divisions beforehand:
//
//   Factor, kFactors        what it keeps of them
//   prepare(i, sides, factors)
//   apply(i, taps, factors)
#pragma once

#include <concepts>

#include "core/plan.h"
#include "simd/convert.h"

namespace dimwise::DIMWISE_TARGET {

inline constexpr Slot kSideInput = input_slot(1);

template <class S>
inline constexpr bool has_sides = exists<typename S::Side>;

template <class S>
concept Stencil =
    std::is_trivially_copyable_v<S> && requires(const S s, typename S::Lane (&taps)[S::kTaps]) {
      typename S::Element;
      typename S::Result;
      { s.tap(0, 0) } -> std::same_as<Tap>;
      { s.piece_end(0) } -> std::same_as<int64_t>;
      requires requires { s.apply(0, taps); } ||
                   requires(ComputeType<typename S::Side>(&sides)[S::kSides],
                            typename S::Factor(&factors)[S::kFactors]) {
                     { s.side(0, 0) } -> std::same_as<Tap>;
                     s.prepare(0, sides, factors);
                     s.apply(0, taps, factors);
                   };
    };

// If can_step(), a loop that takes a line's elements in order may keep a Trail of what consecutive
// results share. step(trail, x) takes in the next element, and gives the result whose last tap it
// is.
template <class S>
concept HasTrail = requires(const S s, typename S::Trail trail, typename S::Lane x) {
  s.can_step() && s.step(trail, x);
};

// The number of side taps, but at least 1, since it is the length of arrays.
template <Stencil S>
constexpr int side_count() {
  if constexpr (has_sides<S>) {
    return S::kSides;
  } else {
    return 1;
  }
}

}  // namespace dimwise::DIMWISE_TARGET
