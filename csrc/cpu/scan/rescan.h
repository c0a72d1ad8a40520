// The CPU's engine for the gradient of a scan that saved nothing but its input. It takes that and
// the gradient of the results, in kExtraInput, and writes the input's gradient.
//
// A thread scans its panel once, and keeps the cursor before each tile. From the last tile on, it
// then scans each again, with a note for each step in L1, and goes back over the notes. This file
// has the loops, and rescan_walk.cpp hands them the steps. The gradient has
//
//   forward                              the scan's accumulator
//   Note<V>, note(to, cursor, x, grad)   takes any step, and notes what the way back needs
//   Carried<V>, none<V>()                what later results pass back to a step
//   go_back(carried, note)               moves that to the step before, and returns the gradient
//   merge(carried, earlier)              takes in what some earlier steps pass back by themselves
//
// If the accumulator has a plain path, the gradient also has
//
//   advance_plainly(cursor, x)           takes a plain step
//   note_plainly(), go_back_plainly()    the two above for a plain step, with the same bits
#pragma once

#include "core/plain_scan.h"
#include "cpu/memory/state_array.h"
#include "cpu/scan/plain_tile.h"
#include "cpu/scan/rescan_walk.h"
#include "simd/twice.h"

namespace dimwise::DIMWISE_TARGET {

template <class G, class V>
struct RescanLoops {
  using A = decltype(G::forward);
  using T = ElementOf<A>;
  using Cursor = decltype(std::declval<A>().template resume<V>(StateOf<A, V>()));
  using Carried = typename G::template Carried<V>;

  // Calls f(x, count, first, v, lane) on each tile of each vector, in the scan's order or against
  // it.
  template <bool Reverses, class F>
  DIMWISE_INLINE static void for_tiles(const RescanBatch& batch, const F& f) {
    const int64_t tiles = ceil_div(batch.end - batch.begin, kRescanTile);
    for (int64_t t = 0; t < tiles; ++t) {
      const int64_t first = batch.begin + (Reverses ? tiles - 1 - t : t) * kRescanTile;
      const int64_t count = min(kRescanTile, batch.end - first), pitch = batch.input.pitch;
      for_vectors<V>(batch.lanes, [&](int64_t v, int64_t lane) {
        batch.lookahead.advance(count);
        const T* const from = batch.input.at<T>(first, lane);
        f([=](int64_t i) { return load<V>(from + i * pitch); }, count, first, v, lane);
      });
    }
  }
  DIMWISE_INLINE static Cursor& checkpoint(const RescanBatch& batch, int64_t step, int64_t v) {
    const int64_t vectors = ceil_div(batch.lanes, width_of<V>);
    return static_cast<Cursor*>(batch.checkpoints)[uint64_t(step) / kRescanTile * vectors + v];
  }

  // Adds the batch to `states`. It totals all the steps at once, since a merge is expensive.
  DIMWISE_HOT_LOOP static void total(const void* given, const RescanBatch& batch) {
    const A accumulator = static_cast<const G*>(given)->forward;
    const int64_t count = batch.end - batch.begin, pitch = batch.input.pitch;
    for_vectors<V>(batch.lanes, [&](int64_t v, int64_t lane) {
      batch.lookahead.advance(count);
      const T* const from = batch.input.at<T>(batch.begin, lane);
      const auto x = [=](int64_t i) { return load<V>(from + i * pitch); };
      StateOf<A, V>& kept = static_cast<StateOf<A, V>*>(batch.states)[v];
      StateOf<A, V> state = batch.begin == 0 ? accumulator.template empty<V>() : kept;
      bool is_plain = false;
      if constexpr (HasPlainPath<A>) {
        is_plain = are_finite(count, x);
        if (is_plain) accumulator.merge(state, accumulator.template plain_total<V>(int(count), x));
      }
      for (int64_t i = 0; !is_plain && i < count; ++i) accumulator.add(state, x(i));
      kept = state;
    });
  }

  DIMWISE_HOT_LOOP static void start(const void* given, const RescanBatch& batch, bool resumes) {
    const G gradient = *static_cast<const G*>(given);
    for_vectors<V>(batch.lanes, [&](int64_t v, int64_t /*lane*/) {
      checkpoint(batch, 0, v) =
          gradient.forward.template resume<V>(resumes ? static_cast<StateOf<A, V>*>(batch.states)[v]
                                                      : gradient.forward.template empty<V>());
      static_cast<Carried*>(batch.carried)[v] = gradient.template none<V>();
    });
  }

  // Sets the checkpoint after each tile of the batch, which must have only whole tiles.
  DIMWISE_HOT_LOOP static void find_checkpoints(const void* given, const RescanBatch& batch) {
    const G gradient = *static_cast<const G*>(given);
    for_tiles<false>(batch, [&](const auto& x, int64_t count, int64_t first, int64_t v, int64_t) {
      Cursor cursor;
      copy_state(cursor, checkpoint(batch, first, v));
      [[maybe_unused]] const int64_t head =
          until_plain(gradient.forward, cursor, count, x, false,
                      [&](int64_t i) { gradient.forward.step(cursor, x(i)); });
      if constexpr (HasPlainPath<A>) {
        for (int64_t i = head; i < count; ++i) gradient.advance_plainly(cursor, x(i));
      }
      copy_state(checkpoint(batch, first + kRescanTile, v), cursor);
    });
  }

  DIMWISE_HOT_LOOP static void go_back(const void* given, const RescanBatch& batch) {
    const G gradient = *static_cast<const G*>(given);
    typename G::template Note<V> notes[kRescanTile];
    for_tiles<true>(batch, [&](const auto& x, int64_t count, int64_t first, int64_t v,
                               int64_t lane) {
      const auto grad = [from = batch.grad.at<T>(first, lane),
                         pitch = batch.grad.pitch](int64_t i) { return load<V>(from + i * pitch); };
      Cursor cursor;
      copy_state(cursor, checkpoint(batch, first, v));
      const int64_t head = until_plain(gradient.forward, cursor, count, x, false, [&](int64_t i) {
        gradient.note(notes[i], cursor, x(i), grad(i));
      });
      if constexpr (HasPlainPath<A>) {
        for (int64_t i = head; i < count; ++i)
          gradient.note_plainly(notes[i], cursor, x(i), grad(i));
      }

      const TileWriter<T, V> to(batch.gradient, first, lane, batch.line_buffer);
      Carried carried, &kept = static_cast<Carried*>(batch.carried)[v];
      copy_state(carried, kept);
      if constexpr (HasPlainPath<A>) {
        for (int64_t i = count - 1; i >= head; --i)
          store(to.at(i), gradient.go_back_plainly(carried, notes[i]));
      }
      for (int64_t i = head - 1; i >= 0; --i) store(to.at(i), gradient.go_back(carried, notes[i]));
      copy_state(kept, carried);
      to.finish(count);
    });
  }

  // These two replace each of a line's totals by the merge of those that precede or follow it.

  DIMWISE_HOT_LOOP static void chain_states(const void* given, void* totals, int64_t count) {
    const A& accumulator = static_cast<const G*>(given)->forward;
    StateOf<A> before = accumulator.template empty<double>();
    for (int64_t s = 0; s < count; ++s)
      accumulator.merge(before, std::exchange(static_cast<StateOf<A>*>(totals)[s], before));
  }
  DIMWISE_HOT_LOOP static void chain_carried(const void* given, void* totals, int64_t count) {
    const G& gradient = *static_cast<const G*>(given);
    auto later = gradient.template none<double>();
    for (int64_t s = count - 1; s >= 0; --s)
      gradient.merge(later, std::exchange(static_cast<decltype(later)*>(totals)[s], later));
  }
};

template <class G>
void rescan(const G& gradient, const Plan& plan, Context& context) {
  using A = decltype(G::forward);
  const auto start = [&]<class V>() {
    using Loops = RescanLoops<G, V>;
    const auto words = [](size_t bytes) { return int64_t(bytes / sizeof(V)); };
    walk_rescan({&gradient, dtype_of<ElementOf<A>>, width_of<V>, words(sizeof(StateOf<A, V>)),
                 words(sizeof(typename Loops::Cursor)), words(sizeof(typename Loops::Carried)),
                 Loops::total, Loops::find_checkpoints, Loops::go_back, Loops::start,
                 Loops::chain_states, Loops::chain_carried},
                plan, context);
  };
  if constexpr (suits_twice<ElementOf<A>, typename G::template Carried<Doubles>>) {
    start.template operator()<Twice<Doubles>>();
  } else {
    start.template operator()<Doubles>();
  }
}

}  // namespace dimwise::DIMWISE_TARGET
