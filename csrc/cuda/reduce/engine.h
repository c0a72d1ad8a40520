// The GPU's reduce engine. Each team summarises one part of its slices; if there are several parts,
// a second kernel merges them in a fixed order.
#pragma once

#include "core/saved_state.h"
#include "cuda/access.h"
#include "cuda/collectives.h"

namespace dimwise::DIMWISE_TARGET {

// A thread merges this many parts by itself for about the cost of one step of a team's merge.
inline constexpr int kPartsPerMerger = 4;

// A loop that takes element 0 and rotates keeps an array in registers without being unrolled.
template <class T, int N>
__device__ __forceinline__ void rotate(T (&array)[N]) {
  const T first = array[0];
  DIMWISE_UNROLL
  for (int n = 1; n < N; ++n) array[n - 1] = array[n];
  array[N - 1] = first;
}

template <Reducible A>
struct ReduceJob {
  using Element = ElementOf<A>;
  using Lane = typename A::Lane;
  using State = StateOf<A>;

  Layout layout;
  A accumulator;
  Grid grid;
  // A slice is `runs` runs of steps. Packs (for rows) or steps (for columns) are numbered through
  // all of them, and each part has `part_units`.
  int64_t runs, run_units, part_units;
  State* partials;  // by slice, then part; null if the parts are the saved states in kInput
  Teams mergers;
  Phase phase;
  int64_t first_position;

  // Each column has a state of its own, so a thread takes no more than four, or eight bytes.
  static constexpr int kColumns = sizeof(Element) == 1   ? 8
                                  : sizeof(Element) == 2 ? 4
                                                         : kPackSize<Element>;

  __device__ __forceinline__ State empty() const { return accumulator.template empty<Lane>(); }

  // U packs of the input and of its weights. They are `step` steps apart, and lie along `axis`.
  template <int U, int N = kPackSize<Element>>
  struct Batch {
    Pack<Element, N> values[U], weights[Weighted<A> ? U : 1];

    __device__ __forceinline__ Batch(const Layout& layout, const Offsets& at, int64_t step,
                                     const Axis& axis, int64_t count) {
      const auto read = [&](Slot slot, Pack<Element, N>(&packs)[U]) {
        Access<Element>{layout.operands[slot]}.read_packs(
            packs, U, at[slot], step * layout.steps.stride[slot], axis.stride[slot], count);
      };
      read(kInput, values);
      if constexpr (Weighted<A>) read(kSecondInput, weights);
    }

    // Brings the next element of the first pack to its front.
    __device__ __forceinline__ void shift() {
      rotate(values[0].at);
      if constexpr (Weighted<A>) rotate(weights[0].at);
    }
  };

  // Adds `length` elements that are `step` steps apart. pick(packs, i) finds the i-th.
  template <int U, int N, class Pick>
  __device__ __forceinline__ void add(State& state, const Batch<U, N>& batch, int length,
                                      const Offsets& at, int64_t step, const Pick& pick) const {
    add_block(accumulator, state,
              block_of(
                  length, [&](int i) { return convert<Lane>(pick(batch.values, i)); },
                  [&](int i) { return convert<Lane>(pick(batch.weights, i)); }, NoPrefetch{},
                  {first_position + at[kSecondInput], step * layout.steps.stride[kSecondInput]}));
  }

  // Out of line, since it runs once a slice and the kernels can share it.
  __device__ __attribute__((noinline)) void finish(State state, Offsets at) const {
    if (phase == Phase::Summarise || phase == Phase::Merge) {
      DIMWISE_PATH("save a state");
      return save_state(accumulator, state, words_at(layout.operands[kResult], at[kResult]));
    }
    for_outputs<A>([&]<int K>() { write_output<K>(state, at); });
  }

  template <int K>
  __device__ __forceinline__ void write_output(const State& state, const Offsets& at) const {
    const Access<OutputOf<A, K>> to{layout.operands[output_slot(K)]};
    if (!to.operand.data) return;
    auto value = accumulator.template finish<K, Lane>(state);
    if constexpr (K == 0 && HasSliceInput<A>) {
      const Access<typename A::SliceInput> given{layout.operands[kExtraInput]};
      if (given.operand.data)
        value = accumulator.template finish<K, Lane>(state, given.read(at[kExtraInput]));
    }
    to.write(at[output_slot(K)], convert<OutputOf<A, K>>(value));
  }

  // Merges the team's states of column n, and stores the outcome.
  __device__ __forceinline__ void deliver(const State& own, const Assignment& mine, int n) const {
    const State state = merge_team(accumulator, own, grid.teams);
    if (!mine.active || n >= mine.columns || grid.teams.along() != 0) return;
    if (grid.parts > 1) {
      partials[(mine.slice + n) * grid.parts + mine.part] = state;
      return;
    }
    Offsets at = mine.corner;
    at.advance(layout.columns.stride, n);
    finish(state, at);
  }

  // Calls f(offsets of a run, unit, end) for the thread's units, which are a team's depth apart.
  template <class F>
  __device__ __forceinline__ void for_runs(const Assignment& mine, const F& f) const {
    if (!mine.active) return;
    const int64_t end = min((mine.part + 1) * part_units, runs * run_units);
    for (int64_t unit = mine.part * part_units + grid.teams.along(); unit < end;) {
      const int64_t run = runs > 1 ? unit / run_units : 0, first = run * run_units;
      const int64_t stop = min(end, first + run_units);
      Offsets start = layout.reduced_offsets(run);
      start.advance(mine.corner, 1);
      f(start, unit - first, stop - first);
      unit += (stop - unit + grid.teams.depth - 1) & -int64_t{grid.teams.depth};
    }
  }
};

__device__ __forceinline__ Offsets moved(Offsets start, const Axis& axis, int64_t steps) {
  start.advance(axis.stride, steps);
  return start;
}

template <Reducible A>
DIMWISE_KERNEL reduce_rows(const __grid_constant__ ReduceJob<A> job) {
  using Job = ReduceJob<A>;
  constexpr int N = kPackSize<typename Job::Element>, U = kPacksInFlight;
  const Assignment mine = job.grid.template assignment<1>(job.layout);
  const Axis& steps = job.layout.steps;
  const int depth = job.grid.teams.depth;
  const auto in_order = [](const auto& packs, int i) { return packs[i / N].at[i % N]; };

  auto state = job.empty();
  job.for_runs(mine, [&](const Offsets& run, int64_t pack, int64_t end) {
    DIMWISE_NO_UNROLL
    for (const int64_t whole = min(end, steps.size / N); pack + (U - 1) * depth < whole;
         pack += U * depth) {
      DIMWISE_PATH("row: several packs");
      const Offsets at = moved(run, steps, pack * N);
      const typename Job::template Batch<U> batch(job.layout, at, depth * N, steps, N);
      if constexpr (Positional<A>) {
        // The positions in a run have to be evenly spaced.
        DIMWISE_UNROLL
        for (int u = 0; u < U; ++u) {
          job.add(state, batch, N, moved(at, steps, u * depth * N), 1,
                  [u](const auto& packs, int i) { return packs[u].at[i]; });
        }
      } else {
        job.add(state, batch, U * N, at, 1, in_order);
      }
    }
    DIMWISE_NO_UNROLL
    for (; pack < end; pack += depth) {
      const Offsets at = moved(run, steps, pack * N);
      const int64_t left = steps.size - pack * N;
      typename Job::template Batch<1> batch(job.layout, at, 0, steps, left);
      if (left >= N) {
        DIMWISE_PATH("row: one pack");
        job.add(state, batch, N, at, 1, in_order);
        continue;
      }
      DIMWISE_PATH("row: ragged end");
      DIMWISE_NO_UNROLL
      for (int i = 0; i < left; ++i) {
        job.add(state, batch, 1, moved(at, steps, i), 1, in_order);
        batch.shift();
      }
    }
  });
  job.deliver(state, mine, 0);
}

template <Reducible A>
DIMWISE_KERNEL reduce_columns(const __grid_constant__ ReduceJob<A> job) {
  using Job = ReduceJob<A>;
  constexpr int N = Job::kColumns, U = Weighted<A> ? kPacksInFlight : 2 * kPacksInFlight;
  const Assignment mine = job.grid.template assignment<N>(job.layout);
  const int depth = job.grid.teams.depth;

  typename Job::State states[N];
  DIMWISE_UNROLL
  for (auto& state : states) state = job.empty();
  job.for_runs(mine, [&](const Offsets& run, int64_t step, int64_t end) {
    DIMWISE_NO_UNROLL
    for (; step + (U - 1) * depth < end; step += U * depth) {
      DIMWISE_PATH("columns: several rows");
      const Offsets at = moved(run, job.layout.steps, step);
      const typename Job::template Batch<U, N> batch(job.layout, at, depth, job.layout.columns,
                                                     mine.columns);
      DIMWISE_UNROLL
      for (int n = 0; n < N; ++n) {
        if (n >= mine.columns) continue;
        job.add(states[n], batch, U, at, depth,
                [n](const auto& rows, int i) { return rows[i].at[n]; });
      }
    }
    DIMWISE_NO_UNROLL
    for (; step < end; step += depth) {
      DIMWISE_PATH("columns: one row");
      const Offsets at = moved(run, job.layout.steps, step);
      typename Job::template Batch<1, N> batch(job.layout, at, depth, job.layout.columns,
                                               mine.columns);
      DIMWISE_NO_UNROLL
      for (int n = 0; n < N; ++n, batch.shift(), rotate(states)) {
        job.add(states[0], batch, 1, at, depth,
                [](const auto& rows, int) { return rows[0].at[0]; });
      }
    }
  });
  DIMWISE_NO_UNROLL
  for (int n = 0; n < N; ++n, rotate(states)) job.deliver(states[0], mine, n);
}

template <Reducible A>
DIMWISE_KERNEL merge_parts(const __grid_constant__ ReduceJob<A> job) {
  DIMWISE_PATH("merge parts");
  const int64_t slice = job.mergers.index(), columns = job.layout.columns.size;
  const bool active = slice < job.grid.lines * columns;
  Offsets at = job.layout.kept_offsets(slice / columns);
  at.advance(job.layout.columns.stride, slice % columns);
  auto state = job.empty();
  DIMWISE_NO_UNROLL
  for (int64_t part = job.mergers.along(); active && part < job.grid.parts;
       part += job.mergers.depth) {
    const int64_t saved = at[kInput] + part * job.layout.steps.stride[kInput];
    job.accumulator.merge(
        state, job.partials
                   ? job.partials[slice * job.grid.parts + part]
                   : load_state(job.accumulator, words_at(job.layout.operands[kInput], saved)));
  }
  state = merge_team(job.accumulator, state, job.mergers);
  if (active && job.mergers.along() == 0) job.finish(state, at);
}

template <Reducible A>
void reduce(const A& accumulator, const Plan& plan, Context& context) {
  if (plan.phase == Phase::Measure) return measure(accumulator, plan);
  using State = StateOf<A>;
  constexpr int N = kPackSize<ElementOf<A>>;
  const Tuning& tuned = tuning();
  Axes kept = plan.kept, reduced = plan.along;
  const Axis steps = reduced.take(0), columns = kept.take(kept.faster_than(steps, kInput));
  const bool rows = columns.size == 1;
  const int64_t runs = reduced.count(), run_units = rows ? ceil_div(steps.size, N) : steps.size;
  const int64_t units = runs * run_units, packs = ceil_div(columns.size, ReduceJob<A>::kColumns);

  Grid grid{.teams = {}, .lines = kept.count()};
  grid.teams.width = power_of_two_above(packs, kWarp);
  grid.strips = ceil_div(packs, grid.teams.width);
  // Deeper while each thread keeps a good share, or keeps some loads and the card is not full.
  const int64_t share = rows ? ceil_div(tuned.reduce_share, N) : tuned.reduce_share;
  while (grid.teams.threads() < tuned.block_threads) {
    const int64_t halved = units / (2 * grid.teams.depth);
    if (halved < (grid.blocks() < tuned.enough_blocks ? kPacksInFlight : share)) break;
    grid.teams.depth *= 2;
  }
  const int64_t tile = int64_t{grid.teams.depth} * 2 * kPacksInFlight;
  const int64_t part_units = grid.cut(ceil_div(units, tile)) * tile;

  ReduceJob<A> job{{plan, steps, columns, kept},
                   accumulator,
                   grid,
                   runs,
                   run_units,
                   part_units,
                   nullptr,
                   {},
                   plan.phase,
                   plan.first_position};
  job.layout.add_reduced(reduced);
  const int64_t slices = plan.kept.count();
  if (reads_states(plan)) {
    job.grid.parts = steps.size;
    return launch(merge_parts<A>, job.mergers.blocks_for(slices), job, context.stream());
  }
  if (grid.parts > 1) {
    job.partials = static_cast<State*>(context.scratch(slices * grid.parts * sizeof(State)));
    job.mergers.depth = power_of_two_above(grid.parts / kPartsPerMerger, tuned.block_threads);
  }
  launch(rows ? reduce_rows<A> : reduce_columns<A>, grid.blocks(), job, context.stream());
  if (grid.parts > 1) launch(merge_parts<A>, job.mergers.blocks_for(slices), job, context.stream());
}

}  // namespace dimwise::DIMWISE_TARGET
