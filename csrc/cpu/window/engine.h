// The entry point of the CPU's window engine. An accumulator, a window and a plan go in, and each
// window's results are written to the plan's outputs. This file has the loop that is compiled for
// each accumulator, which walks down a vector of columns a tile at a time. core/window.h explains
// the method.
#pragma once

#include <array>

#include "core/window.h"
#include "cpu/window/walk.h"

namespace dimwise::DIMWISE_TARGET {

// Keeps the total of the last `size` tiles, which is the core of the next tile's windows, at a cost
// of three merges a tile. It applies the method for elements to whole tiles.
//
// The entries before ring[ring_index] are the totals of the tiles since the ring last wrapped, and
// recent() is their merge. From ring[ring_index] on, each entry is a suffix total of the previous
// round's tiles. So the core is ring[ring_index] merged with recent().
template <Slides A>
struct CoreRing {
  using State = StateOf<A, Doubles>;

  const A& accumulator;
  State* ring;
  int64_t size;

  State& recent() const { return ring[size]; }

  DIMWISE_OUTLINE void clear() const {
    for (int64_t i = 0; i <= size; ++i) ring[i] = accumulator.template empty<Doubles>();
  }
  // find() and advance() are not inlined, and work in memory, so that the loop's own states can
  // stay in registers.
  DIMWISE_OUTLINE void find(State& core, int64_t ring_index) const {
    core = ring[ring_index];
    if (ring_index > 0) merge(core, recent());
  }
  // Call this once ring[ring_index] has the new tile's total. The last tile of a round turns the
  // ring's totals into suffix totals.
  DIMWISE_OUTLINE void advance(int64_t ring_index) const {
    if (ring_index == 0) {
      recent() = ring[0];
    } else if (ring_index + 1 < size) {
      merge(recent(), ring[ring_index]);
    } else {
      for (int64_t i = size - 1; i > 0; --i) merge(ring[i - 1], ring[i]);
    }
  }

 private:
  DIMWISE_HOT_LOOP void merge(State& state, const State& later) const {
    accumulator.merge(state, later);
  }
};

// Copies a state one register at a time, because GCC keeps a state that is copied as a whole in
// memory.
template <class State>
DIMWISE_INLINE void copy_state(State& to, const State& from) {
  using Register = Native<double>;
  [&]<size_t... R>(std::index_sequence<R...>) {
    ((reinterpret_cast<Register*>(&to)[R] = reinterpret_cast<const Register*>(&from)[R]), ...);
  }(std::make_index_sequence<sizeof(State) / sizeof(Register)>());
}

// Implements WindowLoop::run. For each tile, a backward loop builds the suffixes of the leaving
// steps, each merged with the core. A forward loop then grows the prefix of the entering steps, and
// joins it to one suffix for each result.
template <Slides A>
DIMWISE_HOT_LOOP void slide_batch(const void* given, const WindowBounds& bounds,
                                  const WindowCut& cut, const Batch& batch) {
  using V = Doubles;
  using State = StateOf<A, V>;
  using Element = ElementOf<A>;
  using Result = OutputOf<A, 0>;
  const A accumulator = *static_cast<const A*>(given);
  const WindowBounds window = bounds;
  State* const suffixes = static_cast<State*>(batch.suffixes);

  Prefetcher next_input = batch.next_input, next_result = batch.next_result;

  // Stores may alias anything, so the loops read local copies of the batch's fields.
  const auto reader = [&](const Strip(&strips)[2], int64_t lane) {
    return [&window, own = std::to_array(strips), lane](int64_t step, const auto& f) {
      if (!window.has(step)) [[unlikely]]
        return;
      if constexpr (exists<SecondInputOf<A>>) {
        f(load<V>(own[0].at<Element>(step, lane)), load<V>(own[1].at<Element>(step, lane)));
      } else {
        f(load<V>(own[0].at<Element>(step, lane)));
      }
    };
  };

  for (int64_t lane = 0; lane < batch.lanes; lane += width_of<V>) {
    const CoreRing<A> cores{*static_cast<const A*>(given),
                            static_cast<State*>(batch.rings) + lane / width_of<V> * (cut.whole + 1),
                            cut.whole};
    if (batch.is_first) cores.clear();
    const auto leaving = reader(batch.leaving, lane), entering = reader(batch.entering, lane);
    const Strip extra = batch.extra, results[] = {batch.results[0], batch.results[1]};
    int64_t ring_index = batch.ring_index;
    for (int64_t first = batch.begin; first < batch.end; first += cut.tile) {
      const int64_t count = min(cut.tile, batch.end - first);
      batch.fetch_ahead(count);
      State prefix = accumulator.template empty<V>();
      const auto enter = [&](int64_t k) {
        next_input.prefetch_step<width_of<V> * sizeof(Element)>(k);
        entering(first + window.last + k, [&](const auto&... x) { accumulator.add(prefix, x...); });
      };
      if (batch.gives_results) {
        cut.whole > 0 ? cores.find(suffixes[cut.leaving], ring_index)
                      : copy_state(suffixes[cut.leaving], prefix);
        State suffix;
        copy_state(suffix, suffixes[cut.leaving]);
        for (int64_t k = cut.leaving - 1; k >= 0; --k) {
          next_result.prefetch_step<width_of<V> * sizeof(Result)>(k);
          leaving(first + window.first + k,
                  [&](const auto&... x) { prepend(accumulator, suffix, x...); });
          copy_state(suffixes[k], suffix);
        }
        for (int64_t k = 0; k < count; ++k) {
          enter(k);
          State all;
          copy_state(all, suffixes[k]);
          accumulator.join(all, prefix);
          const auto finish = [&](const auto&... more) {
            // All outputs are computed before any is stored, so that the compiler can share their
            // work.
            V values[output_count<A>];
            for_outputs<A>(
                [&]<int K>() { values[K] = accumulator.template finish<K, V>(all, more...); });
            for_outputs<A>([&]<int K>() {
              store(results[K].template at<Result>(first + k, lane), values[K]);
            });
          };
          if constexpr (exists<StepInputOf<A>>) {
            finish(load<V>(extra.at<StepInputOf<A>>(first + k, lane)));
          } else {
            finish();
          }
        }
      } else {
        for (int64_t k = 0; k < count; ++k) enter(k);
      }
      if (cut.whole == 0) continue;
      copy_state(cores.ring[ring_index], prefix);
      cores.advance(ring_index);
      ring_index = ring_index + 1 < cut.whole ? ring_index + 1 : 0;
    }
  }
}

template <Slides A>
void slide(const A& accumulator, const WindowBounds& window, const Plan& plan, Context& context) {
  using Extra = StepInputOf<A>;
  walk_windows(
      {slide_batch<A>, &accumulator, sizeof(StateOf<A, Doubles>), fewest_tiles<A>,
       count_of<typename A::Inputs>, output_count<A>, exists<Extra>, dtype_of<ElementOf<A>>,
       dtype_of<std::conditional_t<exists<Extra>, Extra, double>>, dtype_of<OutputOf<A, 0>>},
      window, plan, context);
}

}  // namespace dimwise::DIMWISE_TARGET
