// Reductions. Each team summarises one part of its slices; if there are several parts, a second
// kernel merges them in a fixed order.
#pragma once

#include "cuda/access.h"
#include "cuda/collectives.h"
#include "core/block.h"

namespace dimwise::DIMWISE_TARGET {

// A loop that takes element 0 and rotates keeps an array in registers without being unrolled.
template <class T, int N>
__device__ __forceinline__ void rotate(T (&array)[N]) {
  const T first = array[0];
  DIMWISE_UNROLL
  for (int n = 1; n < N; ++n) array[n - 1] = array[n];
  array[N - 1] = first;
}

template <class Reducer>
struct ReduceJob {
  using Element = typename Reducer::Element;
  using Lane = typename Reducer::Lane;
  using State = typename Reducer::template State<Lane>;

  Layout layout;
  Reducer reducer;
  Grid grid;
  // A slice is `runs` runs of steps. Packs (for rows) or steps (for columns) are numbered through
  // all of them, and each part has `part_units`.
  int64_t runs, run_units, part_units;
  State* partials;  // by slice, then part
  Teams mergers;

  // Each column has a state of its own, so a thread takes no more than four, or eight bytes.
  static constexpr int kColumns = sizeof(Element) == 1   ? 8
                                  : sizeof(Element) == 2 ? 4
                                                         : kPackSize<Element>;

  __device__ __forceinline__ State empty() const { return reducer.template empty<Lane>(); }

  // U packs of the input and of its weights. They are `step` steps apart, and lie along `axis`.
  template <int U, int N = kPackSize<Element>>
  struct Batch {
    Pack<Element, N> values[U], weights[takes_weights<Reducer> ? U : 1];

    __device__ __forceinline__ Batch(const Layout& layout, const Offsets& at, int64_t step,
                                     const Axis& axis, int64_t count) {
      const auto read = [&](Slot slot, Pack<Element, N>(&packs)[U]) {
        Access<Element>{layout.operands[slot]}.read_packs(
            packs, U, at[slot], step * layout.steps.stride[slot], axis.stride[slot], count);
      };
      read(kInput, values);
      if constexpr (takes_weights<Reducer>) read(kSecondInput, weights);
    }

    // Brings the next element of the first pack to its front.
    __device__ __forceinline__ void shift() {
      rotate(values[0].at);
      if constexpr (takes_weights<Reducer>) rotate(weights[0].at);
    }
  };

  // Absorbs `length` elements that are `step` steps apart. pick(packs, i) finds the i-th.
  template <int U, int N, class Pick>
  __device__ __forceinline__ void absorb(State& state, const Batch<U, N>& batch, int length,
                                         const Offsets& at, int64_t step, const Pick& pick) const {
    reducer.absorb(state, block_of(
                              length, [&](int i) { return convert<Lane>(pick(batch.values, i)); },
                              [&](int i) { return convert<Lane>(pick(batch.weights, i)); },
                              NoPrefetch{}, {at[kPosition], step * layout.steps.stride[kPosition]}));
  }

  // Out of line, since it runs once a slice and the kernels can share it.
  __device__ __attribute__((noinline)) void finish(State state, Offsets at) const {
    const auto wants = [&](Slot slot) { return layout.operands[slot].data != nullptr; };
    const auto write = [&]<class T>(Slot slot, const auto& value) {
      Access<T>{layout.operands[slot]}.write(at[slot], convert<T>(value));
    };
    auto result = reducer.template result<Lane>(state);
    if constexpr (exists<CentreOf<Reducer>>) {
      if (wants(kThirdInput)) {
        const Access<CentreOf<Reducer>> centres{layout.operands[kThirdInput]};
        result = reducer.template result<Lane>(state, centres.read(at[kThirdInput]));
      }
    }
    write.template operator()<typename Reducer::Result>(kResult, result);
    if constexpr (exists<SecondResultOf<Reducer>>) {
      if (!wants(kSecondResult)) return;
      write.template operator()<SecondResultOf<Reducer>>(
          kSecondResult, reducer.template second_result<Lane>(state));
    }
    if constexpr (exists<ThirdResultOf<Reducer>>) {
      if (!wants(kThirdResult)) return;
      write.template operator()<ThirdResultOf<Reducer>>(kThirdResult,
                                                        reducer.template third_result<Lane>(state));
    }
  }

  // Merges the team's states of column n, and stores the outcome.
  __device__ __forceinline__ void deliver(const State& own, const Seat& seat, int n) const {
    const State state = merge_team(reducer, own, grid.teams);
    if (!seat.active || n >= seat.columns || grid.teams.along() != 0) return;
    if (grid.parts > 1) {
      partials[(seat.slice + n) * grid.parts + seat.part] = state;
      return;
    }
    Offsets at = seat.corner;
    at.advance(layout.columns.stride, n);
    finish(state, at);
  }

  // Calls f(offsets of a run, unit, end) for the thread's units, which are a team's depth apart.
  template <class F>
  __device__ __forceinline__ void for_runs(const Seat& seat, const F& f) const {
    if (!seat.active) return;
    const int64_t end = min((seat.part + 1) * part_units, runs * run_units);
    for (int64_t unit = seat.part * part_units + grid.teams.along(); unit < end;) {
      const int64_t run = runs > 1 ? unit / run_units : 0, first = run * run_units;
      const int64_t stop = min(end, first + run_units);
      Offsets start = layout.reduced_offsets(run);
      start.advance(seat.corner, 1);
      f(start, unit - first, stop - first);
      unit += (stop - unit + grid.teams.depth - 1) & -int64_t{grid.teams.depth};
    }
  }
};

__device__ __forceinline__ Offsets moved(Offsets start, const Axis& axis, int64_t steps) {
  start.advance(axis.stride, steps);
  return start;
}

template <class Reducer>
DIMWISE_KERNEL reduce_rows(const __grid_constant__ ReduceJob<Reducer> job) {
  using Job = ReduceJob<Reducer>;
  constexpr int N = kPackSize<typename Job::Element>, U = kPacksInFlight;
  const Seat seat = job.grid.template seat<1>(job.layout);
  const Axis& steps = job.layout.steps;
  const int depth = job.grid.teams.depth;
  const auto in_order = [](const auto& packs, int i) { return packs[i / N].at[i % N]; };

  auto state = job.empty();
  job.for_runs(seat, [&](const Offsets& run, int64_t pack, int64_t end) {
    DIMWISE_NO_UNROLL
    for (const int64_t whole = min(end, steps.size / N); pack + (U - 1) * depth < whole;
         pack += U * depth) {
      DIMWISE_PATH("row: several packs");
      const Offsets at = moved(run, steps, pack * N);
      const typename Job::template Batch<U> batch(job.layout, at, depth * N, steps, N);
      if constexpr (requires { job.reducer.renumber(state, 0); }) {
        // The positions in a run have to be evenly spaced.
        DIMWISE_UNROLL
        for (int u = 0; u < U; ++u) {
          job.absorb(state, batch, N, moved(at, steps, u * depth * N), 1,
                     [u](const auto& packs, int i) { return packs[u].at[i]; });
        }
      } else {
        job.absorb(state, batch, U * N, at, 1, in_order);
      }
    }
    DIMWISE_NO_UNROLL
    for (; pack < end; pack += depth) {
      const Offsets at = moved(run, steps, pack * N);
      const int64_t left = steps.size - pack * N;
      typename Job::template Batch<1> batch(job.layout, at, 0, steps, left);
      if (left >= N) {
        DIMWISE_PATH("row: one pack");
        job.absorb(state, batch, N, at, 1, in_order);
        continue;
      }
      DIMWISE_PATH("row: ragged end");
      DIMWISE_NO_UNROLL
      for (int i = 0; i < left; ++i) {
        job.absorb(state, batch, 1, moved(at, steps, i), 1, in_order);
        batch.shift();
      }
    }
  });
  job.deliver(state, seat, 0);
}

template <class Reducer>
DIMWISE_KERNEL reduce_columns(const __grid_constant__ ReduceJob<Reducer> job) {
  using Job = ReduceJob<Reducer>;
  constexpr int N = Job::kColumns, U = takes_weights<Reducer> ? kPacksInFlight : 2 * kPacksInFlight;
  const Seat seat = job.grid.template seat<N>(job.layout);
  const int depth = job.grid.teams.depth;

  typename Job::State states[N];
  DIMWISE_UNROLL
  for (auto& state : states) state = job.empty();
  job.for_runs(seat, [&](const Offsets& run, int64_t step, int64_t end) {
    DIMWISE_NO_UNROLL
    for (; step + (U - 1) * depth < end; step += U * depth) {
      DIMWISE_PATH("columns: several rows");
      const Offsets at = moved(run, job.layout.steps, step);
      const typename Job::template Batch<U, N> batch(job.layout, at, depth, job.layout.columns,
                                                     seat.columns);
      DIMWISE_UNROLL
      for (int n = 0; n < N; ++n) {
        if (n >= seat.columns) continue;
        job.absorb(states[n], batch, U, at, depth,
                   [n](const auto& rows, int i) { return rows[i].at[n]; });
      }
    }
    DIMWISE_NO_UNROLL
    for (; step < end; step += depth) {
      DIMWISE_PATH("columns: one row");
      const Offsets at = moved(run, job.layout.steps, step);
      typename Job::template Batch<1, N> batch(job.layout, at, depth, job.layout.columns,
                                               seat.columns);
      DIMWISE_NO_UNROLL
      for (int n = 0; n < N; ++n, batch.shift(), rotate(states)) {
        job.absorb(states[0], batch, 1, at, depth,
                   [](const auto& rows, int) { return rows[0].at[0]; });
      }
    }
  });
  DIMWISE_NO_UNROLL
  for (int n = 0; n < N; ++n, rotate(states)) job.deliver(states[0], seat, n);
}

template <class Reducer>
DIMWISE_KERNEL merge_parts(const __grid_constant__ ReduceJob<Reducer> job) {
  DIMWISE_PATH("merge parts");
  const int64_t slice = job.mergers.index(), columns = job.layout.columns.size;
  const bool active = slice < job.grid.lines * columns;
  auto state = job.empty();
  DIMWISE_NO_UNROLL
  for (int64_t part = job.mergers.along(); active && part < job.grid.parts;
       part += job.mergers.depth) {
    job.reducer.merge(state, job.partials[slice * job.grid.parts + part]);
  }
  state = merge_team(job.reducer, state, job.mergers);
  if (!active || job.mergers.along() != 0) return;
  Offsets at = job.layout.kept_offsets(slice / columns);
  at.advance(job.layout.columns.stride, slice % columns);
  job.finish(state, at);
}

template <class Reducer>
void run_reducer(const Reducer& reducer, const Plan& plan, Context& context) {
  using State = typename ReduceJob<Reducer>::State;
  constexpr int N = kPackSize<typename Reducer::Element>;
  const Tuning& tuned = tuning();
  Axes kept = plan.kept, reduced = plan.along;
  const Axis steps = reduced.take(0), columns = kept.take(kept.faster_than(steps, kInput));
  const bool rows = columns.size == 1;
  const int64_t runs = reduced.count(), run_units = rows ? ceil_div(steps.size, N) : steps.size;
  const int64_t units = runs * run_units,
                packs = ceil_div(columns.size, ReduceJob<Reducer>::kColumns);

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

  ReduceJob<Reducer> job{
      {plan, steps, columns, kept}, reducer, grid, runs, run_units, part_units, nullptr, {}};
  job.layout.add_reduced(reduced);
  const int64_t slices = plan.kept.count();
  if (grid.parts > 1) {
    job.partials = static_cast<State*>(context.scratch(slices * grid.parts * sizeof(State)));
    job.mergers.depth = power_of_two_above(grid.parts / 4, tuned.block_threads);
  }
  launch(rows ? reduce_rows<Reducer> : reduce_columns<Reducer>, grid.blocks(), job,
         context.stream());
  if (grid.parts > 1)
    launch(merge_parts<Reducer>, job.mergers.blocks_for(slices), job, context.stream());
}

}  // namespace dimwise::DIMWISE_TARGET
