// Slides a cheap dense accumulator along rows without transposing them. The lanes of a vector are
// consecutive results, and the window is built up in a few passes over a piece of the row in L1.
// Each pass joins some states of the pass before, which cover equally many steps, and adds a few
// loose elements. For a window of 14:
//
//   first pass    x x x x                              4 elements
//   second pass   [x x x x][x x x x][x x x x] x x      3 states and 2 elements
//
// The work grows with the logarithm of the window, so a long one is transposed after all.
#pragma once

#include "cpu/memory/state_array.h"
#include "cpu/window/row_walk.h"

namespace dimwise::DIMWISE_TARGET {

// Lanes at different steps cannot share a pivot.
template <class A>
concept SlidesAlongRows = Slides<A> && !TakesDistances<A> && !A::kOrdered;

template <SlidesAlongRows A>
struct RowLoop {
  using T = ElementOf<A>;
  using Lane = typename A::Lane;
  using V = Vec<Lane>;
  using State = StateOf<A, V>;
  static constexpr int kWords = sizeof(State) / sizeof(V), kWidth = width_of<V>;
  // Two small states side by side halve the overhead of the loops over a pass's terms.
  static constexpr int kTogether = kWords == 1 ? 2 : 1;

  // Each word of the states has a row of its own, so that a vector of them can start at any step.
  DIMWISE_INLINE static State load_state(const Lane* from, int64_t pitch) {
    State state;
    DIMWISE_UNROLL
    for (int w = 0; w < kWords; ++w) reinterpret_cast<V*>(&state)[w] = load<V>(from + w * pitch);
    return state;
  }
  DIMWISE_INLINE static void store_state(Lane* to, int64_t pitch, const State& state) {
    DIMWISE_UNROLL
    for (int w = 0; w < kWords; ++w) store(to + w * pitch, reinterpret_cast<const V*>(&state)[w]);
  }

  // Calls f(i, state) with vectors of states that cover the first `count` steps.
  template <class F>
  DIMWISE_INLINE static void take(const A& accumulator, const RowPass pass, const T* elements,
                                  const Lane* earlier, int64_t pitch, int64_t count, const F& f) {
    const auto together = [](const auto& g) {
      g(0);
      if constexpr (kTogether == 2) g(1);
    };
    elements += pass.states * pass.steps;
    for (int64_t next = 0; next < count; next += kTogether * kWidth) {
      const int64_t i = min(next, count - kTogether * kWidth);
      State own[kTogether];
      together([&](int t) { copy_state(own[t], accumulator.template empty<V>()); });
      for (const Lane *at = earlier + i, *end = at + pass.states * pass.steps; at < end;
           at += pass.steps)
        together([&](int t) { accumulator.join(own[t], load_state(at + t * kWidth, pitch)); });
      for (const T *at = elements + i, *end = at + pass.elements; at < end; ++at)
        together([&](int t) { accumulator.add(own[t], load<V>(at + t * kWidth)); });
      together([&](int t) { f(i + t * kWidth, own[t]); });
    }
  }

  DIMWISE_HOT_LOOP static void run(const void* given, const RowPiece& piece) {
    const A accumulator = *static_cast<const A*>(given);
    const auto* const elements = static_cast<const T*>(piece.elements);
    auto* const results = static_cast<T*>(piece.results);
    const int64_t pitch = piece.pitch, lead = piece.lead;
    Lane *earlier = static_cast<Lane*>(piece.states), *later = earlier + kWords * pitch;

    const RowPass* const last = &piece.passes.back();
    for (const RowPass* pass = piece.passes.data(); pass < last; ++pass) {
      take(accumulator, *pass, elements, earlier, pitch,
           piece.count + last->covered() - pass->covered(),
           [=](int64_t i, const State& state) { store_state(later + i, pitch, state); });
      std::swap(earlier, later);
    }
    take(accumulator, *last, elements, earlier, pitch, piece.count,
         [&](int64_t i, const State& state) {
           fetch(elements + i, lead);
           store(results + i, accumulator.template finish<0, V>(state));
         });
  }
};

}  // namespace dimwise::DIMWISE_TARGET
