// The gradient of the results of complete windows, in one pass. It runs the method of engine.h for
// a block, and then that method's transpose, so it needs no slopes in memory and no mirrored
// window.
//
// What a result passes back is a function of an element, such as a polynomial in its distance from
// the block's pivot. A leaving step gets the sum of those of the results up to its own, an entering
// step that of the results from its own on, and a step between them that of all. The adjoint has
//
//   Inputs, Lane, State<V>, empty<V>(), add(state, x...)     as an accumulator has, in any order
//   Terms<V>                        such a function, which is 0 if it is zeroed. It has
//     add(terms)                    takes in the next result's
//     take(x...)                    gives the next step's gradient
//   terms(suffix, prefix, grad)     what a result passes back to its suffix, and to its prefix
//   screen, screen_of_grad          what it can take
#pragma once

#include "cpu/window/steps.h"

namespace dimwise::DIMWISE_TARGET {

// A step's suffix is read once, and the terms for the way back then take its place.
template <class A, class V>
union Note {
  StateOf<A, V> suffix;
  typename A::template Terms<V> terms;
};

template <class A, class V>
DIMWISE_HOT_LOOP bool differentiate_blocks(const void* given, const WindowBounds& window,
                                           const Batch& batch) {
  using T = ElementOf<A>;
  using State = StateOf<A, V>;
  using Terms = typename A::template Terms<V>;
  const A adjoint = *static_cast<const A*>(given);
  Note<A, V>* const notes = static_cast<Note<A, V>*>(batch.suffixes);
  const int64_t leaving = window.size() - 1;
  V check(0);  // It becomes NaN if a polynomial is not finite.

  for (int64_t first = batch.begin; first < batch.end; first += batch.tile) {
    const int64_t count = min(batch.tile, batch.end - first);
    const int64_t oldest = first + window.first, newest = first + window.last;
    for_vectors<V>(batch.lanes, [&](int64_t v, int64_t lane) {
      const Pivots<A, V> pivots(batch, newest, lane);
      const StepReader<A, V> leaves(batch.entering, oldest, lane, pivots);
      const StepReader<A, V> enters(batch.entering, newest, lane, pivots);
      const TileWriter<T, V> gradient(batch.results[0], oldest, lane, batch.line_buffer);
      const T* const grad = batch.extra.at<T>(first, lane);
      const int64_t grad_pitch = batch.extra.pitch;
      V* const pending = reinterpret_cast<V*>(batch.pending) + v * leaving;

      State suffix = adjoint.template empty<V>(), prefix = suffix;
      const auto extend = [&](const auto&... x) { adjoint.add(suffix, x...); };
      for (int64_t k = leaving - 1; k >= count; --k) leaves(k, extend);
      for (int64_t k = count - 1; k >= 0; --k)
        leaves(k, extend), copy_state(notes[k].suffix, suffix);

      Terms sum{};
      const auto take = [&](const auto&... x) {
        const V own = sum.take(x...);
        if constexpr (TakesDistances<A>) check = check + (own - own);
        return own;
      };
      for (int64_t k = 0; k < count; ++k) {
        constexpr int64_t kStepsBetweenFetches = 16;
        if (k % kStepsBetweenFetches == 0)
          batch.lookahead.advance(min(kStepsBetweenFetches, count - k));
        enters(k, [&](const auto&... x) { adjoint.add(prefix, x...); });
        copy_state(suffix, notes[k].suffix);
        const auto [of_suffix, of_prefix] =
            adjoint.terms(suffix, prefix, load<V>(grad + k * grad_pitch));
        copy_state(notes[k].terms, of_prefix);
        sum.add(of_suffix);
        store(gradient.at(k), pending[k] + leaves(k, take));
      }
      gradient.finish(count);
      for (int64_t k = count; k < leaving; ++k) pending[k - count] = pending[k] + leaves(k, take);

      sum = {};
      for (int64_t k = count - 1; k >= 0; --k) {
        Terms own;
        copy_state(own, notes[k].terms);
        sum.add(own);
        pending[leaving - count + k] = enters(k, take);
      }
    });
  }
  return !any(is_nan(check));
}

// The plan has the inputs, the results' gradient in kExtraInput, and the first input's as kResult.
// Incomplete windows pass nothing back. It returns false, with the gradient half written, for a
// call that the adjoint cannot take.
template <class A>
bool slide_adjoint(const A& adjoint, const WindowBounds& window, const Plan& plan,
                   Context& context) {
  return with_dense_vector<A>(plan, [&]<class V>() {
    return walk_window_adjoint(
        {differentiate_blocks<A, V>, &adjoint, sizeof(Note<A, V>),
         steps_in_a_pivot<A>(window.size()), width_of<V>, count_of<typename A::Inputs>,
         dtype_of<ElementOf<A>>, adjoint.screen, adjoint.screen_of_grad},
        window, plan, context);
  });
}

}  // namespace dimwise::DIMWISE_TARGET
