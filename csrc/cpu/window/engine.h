// The entry point of the CPU's window engine. An accumulator, a window and a plan go in, and each
// window's results are written to the plan's outputs. core/window.h explains the method.
//
// The results are cut into blocks that are no longer than the window, and that are independent of
// each other. For a short window a block is one tile. For a long one it has many, so that a tile's
// suffixes stay in L1, and a first pass totals the steps that leave after each tile's.
//
//   tiling.h   the layout and the tasks      walk.cpp           the blocks and batches of a task
//   steps.h    the pivots and the steps      adjoint.h          the loop of a gradient
//   screen.h   what a dense loop may take    adjoint_walk.cpp   its blocks and batches
//   rows.h     short windows along rows      row_walk.cpp       their passes and pieces
#pragma once

#include "cpu/window/rows.h"
#include "cpu/window/steps.h"

namespace dimwise::DIMWISE_TARGET {

// A general merge is long and rare. Out of line and in memory, it leaves the loop its registers.
template <class A, class State>
DIMWISE_HOT_LOOP void merge_in_memory(const A& accumulator, State& state, const State& later) {
  accumulator.merge(state, later);
}

// Sets `to`, which may be either of the two states, to their merge. `spare` is room for two states.
template <bool IsDense, class A, class State>
DIMWISE_INLINE void merge_into(const A& accumulator, State& to, const State& earlier,
                               const State& later, State* spare) {
  if constexpr (IsDense) {
    State both;
    copy_state(both, earlier);
    accumulator.join(both, later);
    copy_state(to, both);
  } else {
    copy_state(spare[0], earlier), copy_state(spare[1], later);
    merge_in_memory(accumulator, spare[0], spare[1]);
    copy_state(to, spare[0]);
  }
}

// Stores indices that count from a window's first step as those of the line. -1 stays -1.
template <class V>
DIMWISE_INLINE void store_indices(int64_t* to, const V& indices, const double* origins,
                                  double start) {
  DIMWISE_UNROLL
  for (int j = 0; j < width_of<V>; j += width_of<Doubles>) {
    Doubles own;
    if constexpr (std::is_same_v<V, Floats>) {
      own = widened(indices, j > 0);
    } else {
      own = indices;
    }
    // Added to this number, a small integer becomes the low bits.
    const Doubles low_bits(0x1.8p52);
    own = own + zero_if(own < Doubles(0), load<Doubles>(origins + j) + Doubles(start));
    store(to + j, to_bits(own + low_bits) - to_bits(low_bits));
  }
}

// For each tile, a backward loop builds the suffixes of the leaving steps, on top of the core. A
// forward loop then grows the prefix of the entering steps, and joins it to one suffix for each
// result.
template <Slides A, class V, bool IsDense>
DIMWISE_HOT_LOOP void give_results(const void* given, const WindowBounds& bounds,
                                   const Batch& batch) {
  using State = StateOf<A, V>;
  using Result = OutputOf<A, 0>;
  const A &in_memory = *static_cast<const A*>(given), accumulator = in_memory;
  const WindowBounds window = bounds;
  State *const spare = static_cast<State*>(batch.suffixes), *const suffixes = spare + 2;
  const int64_t vectors = ceil_div(batch.lanes, width_of<V>);

  for (int64_t first = batch.begin; first < batch.end; first += batch.tile) {
    const int64_t count = min(batch.tile, batch.end - first);
    const int64_t oldest = first + window.first, newest = first + window.last;
    const int64_t done = batch.later ? first - batch.block : 0, left = window.size() - 1 - done;
    const int64_t leaving = batch.later ? min(batch.tile, left) : left;
    const State* const later =
        leaving < left ? static_cast<State*>(batch.later) + done / batch.tile * vectors : nullptr;
    for_vectors<V>(batch.lanes, [&](int64_t v, int64_t lane) {
      batch.lookahead.advance(count);
      const Pivots<A, V> pivots(batch, newest, lane);
      State* const recent = static_cast<State*>(batch.recent) + v;
      State suffix = accumulator.template empty<V>(), prefix = suffix;
      if (later && done > 0) {
        merge_into<IsDense>(in_memory, suffix, later[v], *recent, spare);
      } else if (later || done > 0) {
        copy_state(suffix, later ? later[v] : *recent);
      }

      const StepReader<A, V> leaves(batch.leaving, oldest, lane, pivots);
      copy_state(suffixes[leaving], suffix);
      for (int64_t k = leaving - 1; k >= 0; --k) {
        if (IsDense || window.has(oldest + k)) [[likely]]
          leaves(k, [&](const auto&... x) { prepend(accumulator, suffix, x...); });
        copy_state(suffixes[k], suffix);
      }

      const StepReader<A, V> enters(batch.entering, newest, lane, pivots);
      const TileWriter<Result, V> results(batch.results[0], first, lane, batch.line_buffer);
      [[maybe_unused]] const Strip extra = batch.extra, second = batch.results[1];
      [[maybe_unused]] const double* const origins = batch.origins + lane;
      for (int64_t k = 0; k < count; ++k) {
        if (IsDense || window.has(newest + k)) [[likely]]
          enters(k, [&](const auto&... x) { accumulator.add(prefix, x...); });
        State all;
        copy_state(all, suffixes[k]);
        accumulator.join(all, prefix);
        // All outputs are computed before any is stored, so that the compiler can share their work.
        V values[output_count<A>];
        for_outputs<A>([&]<int K>() {
          if constexpr (exists<StepInputOf<A>>) {
            V own = load<V>(extra.at<StepInputOf<A>>(first + k, lane));
            if constexpr (ReadsOwnStep<A> && TakesDistances<A>) own = own - pivots.of[0];
            values[K] = accumulator.template finish<K, V>(all, own);
          } else {
            values[K] = accumulator.template finish<K, V>(all);
          }
        });
        if constexpr (std::is_integral_v<Result>) {
          store_indices(results.at(k), values[0], origins, double(max(oldest + k, int64_t{0})));
        } else {
          store(results.at(k), values[0]);
        }
        if constexpr (output_count<A> == 2) store(second.at<Result>(first + k, lane), values[1]);
      }
      results.finish(count);

      if (!batch.later) return;
      done > 0 ? merge_into<IsDense>(in_memory, *recent, *recent, prefix, spare)
               : copy_state(*recent, prefix);
    });
  }
}

// Goes back over some tiles of a block's leaving steps, and extends Batch::later to them. The steps
// beyond the block's own tiles all go into the last tile's entry.
template <Slides A, class V, bool IsDense>
DIMWISE_HOT_LOOP void total_tiles(const void* given, const WindowBounds& window,
                                  const Batch& batch) {
  using State = StateOf<A, V>;
  const A &in_memory = *static_cast<const A*>(given), accumulator = in_memory;
  const int64_t vectors = ceil_div(batch.lanes, width_of<V>), tile = batch.tile;
  const int64_t oldest = batch.block + window.first, newest = batch.block + window.last;
  const auto entry = [&](int64_t t) {
    return static_cast<State*>(batch.later) + min(t, batch.tiles - 1) * vectors;
  };

  for (int64_t t = (batch.end - 1 - oldest) / tile; oldest + t * tile >= batch.begin; --t) {
    const int64_t first = oldest + t * tile, count = min(tile, newest - first);
    const int64_t begin = max(-first, int64_t{0}), end = min(count, window.length - first);
    State *const to = entry(t - 1), *const later = first + count < newest ? entry(t) : nullptr;
    for_vectors<V>(batch.lanes, [&](int64_t v, int64_t lane) {
      batch.lookahead.advance(count);
      const Pivots<A, V> pivots(batch, newest, lane);
      const StepReader<A, V> steps(batch.leaving, first, lane, pivots);
      State own = accumulator.template empty<V>();
      for (int64_t k = begin; k < end; ++k)
        steps(k, [&](const auto&... x) { accumulator.add(own, x...); });
      later ? merge_into<IsDense>(in_memory, to[v], own, later[v],
                                  static_cast<State*>(batch.suffixes))
            : copy_state(to[v], own);
    });
  }
}

template <class V, bool IsDense, Slides A>
WindowLoop window_loop(const A& accumulator, const WindowBounds& window) {
  return {give_results<A, V, IsDense>,
          total_tiles<A, V, IsDense>,
          &accumulator,
          width_of<V>,
          sizeof(StateOf<A, V>),
          fewest_tiles<A>,
          longest_tile<A>,
          steps_in_a_pivot<A>(window.size())};
}

// An accumulator whose output is int64 gives indices within its window, which the engine turns into
// those of the line. `filler` is the result of every incomplete window, if they are all alike.
template <Slides A>
WindowJob window_job(const A& accumulator, const WindowBounds& window,
                     std::optional<double> filler) {
  using Extra = StepInputOf<A>;
  const WindowOperands operands{width_of<Vec<typename A::Lane>>,
                                count_of<typename A::Inputs>,
                                output_count<A>,
                                exists<Extra>,
                                dtype_of<ElementOf<A>>,
                                dtype_of<std::conditional_t<exists<Extra>, Extra, double>>,
                                dtype_of<OutputOf<A, 0>>};
  return {operands, window_loop<Vec<typename A::Lane>, false>(accumulator, window), {}, {}, filler};
}

template <Slides A>
void slide(const A& accumulator, const WindowBounds& window, const Plan& plan, Context& context,
           std::optional<double> filler = {}) {
  walk_windows(window_job(accumulator, window, filler), window, plan, context);
}

// `dense` takes the place of `general` for complete windows whose steps pass its screen.
template <Slides A, Slides Dense>
void slide(const A& general, const Dense& dense, const WindowBounds& window, const Plan& plan,
           Context& context, std::optional<double> filler) {
  WindowJob job = window_job(general, window, filler);
  job.dense = with_dense_vector<Dense>(plan, [&]<class V>() {
    job.operands.width = width_of<V>;
    return window_loop<V, true>(dense, window);
  });
  job.screen = dense.screen;
  if constexpr (SlidesAlongRows<Dense>) {
    const RowJob rows{RowLoop<Dense>::run, &dense, sizeof(StateOf<Dense>), job.operands.input};
    if (RowWalker::suits(rows, window, plan)) job.rows = rows;
  }
  walk_windows(job, window, plan, context);
}

}  // namespace dimwise::DIMWISE_TARGET
