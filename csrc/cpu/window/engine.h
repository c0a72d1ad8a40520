// The CPU's window engine: one loop, which walks down a vector of columns a tile at a time.
#pragma once

#include <array>

#include "core/window.h"
#include "cpu/window/walk.h"

namespace dimwise::DIMWISE_TARGET {

// The total of the last so many tiles, for three merges a tile: the same scheme as for elements.
// A ring holds the totals of the tiles since it last came round, and suffixes of those before.
template <Slides A>
struct Cores {
  using State = StateOf<A, Doubles>;

  const A& accumulator;
  State* ring;
  int64_t size;

  State& recent() const { return ring[size]; }

  DIMWISE_OUTLINE void clear() const {
    for (int64_t i = 0; i <= size; ++i) ring[i] = accumulator.template empty<Doubles>();
  }
  // These two work in memory, which leaves the loop's own states in registers.
  DIMWISE_OUTLINE void find(State& core, int64_t turn) const {
    core = ring[turn];
    if (turn > 0) merge(core, recent());
  }
  // Once ring[turn] has the tile's total.
  DIMWISE_OUTLINE void take_in(int64_t turn) const {
    if (turn == 0) {
      recent() = ring[0];
    } else if (turn + 1 < size) {
      merge(recent(), ring[turn]);
    } else {
      for (int64_t i = size - 1; i > 0; --i) merge(ring[i - 1], ring[i]);
    }
  }

 private:
  DIMWISE_HOT_LOOP void merge(State& state, const State& later) const {
    accumulator.merge(state, later);
  }
};

// A register at a time. GCC keeps a state that is copied as a whole in memory.
template <class State>
DIMWISE_INLINE void put(State& to, const State& from) {
  using Register = Native<double>;
  [&]<size_t... R>(std::index_sequence<R...>) {
    ((reinterpret_cast<Register*>(&to)[R] = reinterpret_cast<const Register*>(&from)[R]), ...);
  }(std::make_index_sequence<sizeof(State) / sizeof(Register)>());
}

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

  Lookahead next_input = batch.next_input, next_result = batch.next_result;

  // Stores may alias anything, so what a loop reads of the batch is copied first.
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
    const Cores<A> cores{*static_cast<const A*>(given),
                         static_cast<State*>(batch.rings) + lane / width_of<V> * (cut.whole + 1),
                         cut.whole};
    if (batch.is_first) cores.clear();
    const auto leaving = reader(batch.leaving, lane), entering = reader(batch.entering, lane);
    const Strip extra = batch.extra, results[] = {batch.results[0], batch.results[1]};
    int64_t turn = batch.turn;
    for (int64_t first = batch.begin; first < batch.end; first += cut.tile) {
      const int64_t count = min(cut.tile, batch.end - first);
      batch.fetch_ahead(count);
      State prefix = accumulator.template empty<V>();
      const auto enter = [&](int64_t k) {
        next_input.keep_pace<width_of<V> * sizeof(Element)>(k);
        entering(first + window.last + k, [&](const auto&... x) { accumulator.add(prefix, x...); });
      };
      if (batch.gives_results) {
        cut.whole > 0 ? cores.find(suffixes[cut.leaving], turn)
                      : put(suffixes[cut.leaving], prefix);
        State suffix;
        put(suffix, suffixes[cut.leaving]);
        for (int64_t k = cut.leaving - 1; k >= 0; --k) {
          next_result.keep_pace<width_of<V> * sizeof(Result)>(k);
          leaving(first + window.first + k,
                  [&](const auto&... x) { prepend(accumulator, suffix, x...); });
          put(suffixes[k], suffix);
        }
        for (int64_t k = 0; k < count; ++k) {
          enter(k);
          State all;
          put(all, suffixes[k]);
          accumulator.join(all, prefix);
          const auto finish = [&](const auto&... more) {
            V values[output_count<A>];  // before any is stored, so that they share their work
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
      put(cores.ring[turn], prefix);
      cores.take_in(turn);
      turn = turn + 1 < cut.whole ? turn + 1 : 0;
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
