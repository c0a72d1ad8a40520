// What the window engines ask of an accumulator.
//
// Nothing is ever subtracted (van Herk, Gil and Werman). For a stretch of results that is no longer
// than the window, each window is a suffix of the steps that leave, a core that all of them share,
// and a prefix of the steps that enter:
//
//     leaving        core        entering
//   [. . x x x][x x x x x x x x][x x . . .]
//
// That is two add()s and a merge for each result. Cores are made of the totals of whole stretches.
#pragma once

#include "core/accumulator.h"
#include "core/context.h"

namespace dimwise::DIMWISE_TARGET {

// join(state, later) is a merge() for a state that will only be finished, and may be cheaper.
// A StepInput is that of the result's own step, and finish() takes it last. If its slot has no
// memory, it is that slot's offset.
template <class A>
concept Slides =
    AddsElements<A> && std::floating_point<typename A::Lane> && count_of<typename A::Inputs> <= 2 &&
    output_count<A> <= 2 && requires(const A a, StateOf<A> state) { a.join(state, state); };

// kFewestTiles limits what a state takes in between merges to the window's length divided by this.
template <class A>
inline constexpr int fewest_tiles = 1;
template <class A>
  requires requires { A::kFewestTiles; }
inline constexpr int fewest_tiles<A> = A::kFewestTiles;

// kLongestTile limits that to a number of steps.
template <class A>
inline constexpr int longest_tile = INT32_MAX;
template <class A>
  requires requires { A::kLongestTile; }
inline constexpr int longest_tile<A> = A::kLongestTile;

// kTakesDistances says that adding a constant to an input changes none of its results. The CPU then
// gives it each input's distance from a pivot, which all the states of a block of results share.
template <class A>
concept TakesDistances = A::kTakesDistances;

// kReadsOwnStep says that its StepInput is the element at the result's own step. With
// kTakesDistances it gets that element's distance.
template <class A>
concept ReadsOwnStep = A::kReadsOwnStep;

// kFinishesSlowly says that join() and finish() together take dozens of instructions.
template <class A>
concept FinishesSlowly = A::kFinishesSlowly && !exists<StepInputOf<A>>;

// Which elements an accumulator that has no masks or scales can take. 0 and NaN are in any range.
struct Screen {
  bool refuses_nan = false;
  double least = 0, limit = kNan;  // The range of the magnitudes, without `limit` itself.

  bool has_range() const { return !is_nan(limit); }
  bool admits_all() const { return !refuses_nan && !has_range(); }
};

// Takes in an element that comes before the others.
template <Slides A, class State, class V, class... More>
DIMWISE_INLINE void prepend(const A& a, State& state, const V& x, const More&... more) {
  if constexpr (A::kOrdered) {
    State own = a.template empty<V>();
    a.add(own, x, more...);
    a.merge(own, state);
    state = own;
  } else {
    a.add(state, x, more...);
  }
}

}  // namespace dimwise::DIMWISE_TARGET
