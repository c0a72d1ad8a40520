// Reductions. Each team summarises one part of its slices; if there are several parts, a second
// kernel merges them in a fixed order.
#pragma once

#include "cuda/access.h"
#include "cuda/collectives.h"

namespace dimwise::DIMWISE_TARGET {

template <class Reducer>
struct ReduceJob {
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

  __device__ __forceinline__ void finish(const State& state, const Offsets& at) const {
    Access<typename Reducer::Result>{layout.operands[kResult]}.write(
        at[kResult], reducer.template result<Lane>(state));
    if (!layout.operands[kSecondResult].data) return;
    Access<typename Reducer::SecondResult>{layout.operands[kSecondResult]}.write(
        at[kSecondResult], reducer.template second_result<Lane>(state));
  }

  // Merges the team's states of column n, and stores the outcome.
  __device__ __forceinline__ void deliver(const State& own, const Seat& seat, int n) const {
    const State state = merge_team(own, grid.teams);
    if (!seat.active || n >= seat.columns || grid.teams.along() != 0) return;
    if (grid.parts > 1) {
      partials[(seat.slice + n) * grid.parts + seat.part] = state;
      return;
    }
    Offsets at = seat.corner;
    at.advance(layout.columns.stride, n);
    finish(state, at);
  }

  // Calls f(offset of a run, unit, end) for the thread's units, which are a team's depth apart.
  template <class F>
  __device__ __forceinline__ void for_runs(const Seat& seat, const F& f) const {
    if (!seat.active) return;
    const int64_t end = min((seat.part + 1) * part_units, runs * run_units);
    for (int64_t unit = seat.part * part_units + grid.teams.along(); unit < end;) {
      const int64_t run = runs > 1 ? unit / run_units : 0, first = run * run_units;
      const int64_t stop = min(end, first + run_units);
      f(seat.corner[kInput] + layout.reduced_offset(run), unit - first, stop - first);
      unit += (stop - unit + grid.teams.depth - 1) & -int64_t{grid.teams.depth};
    }
  }
};

template <class Reducer>
DIMWISE_KERNEL reduce_rows(const __grid_constant__ ReduceJob<Reducer> job) {
  using Element = typename Reducer::Element;
  using Lane = typename Reducer::Lane;
  constexpr int N = kPackSize<Element>, U = kPacksInFlight;
  const Seat seat = job.grid.template seat<1>(job.layout);
  const Access<Element> input{job.layout.operands[kInput]};
  const int64_t length = job.layout.steps.size, stride = job.layout.steps.stride[kInput];
  const int depth = job.grid.teams.depth;

  auto state = ReduceJob<Reducer>::State::empty();
  job.for_runs(seat, [&](int64_t run, int64_t pack, int64_t end) {
    for (const int64_t whole = min(end, length / N); pack + (U - 1) * depth < whole;
         pack += U * depth) {
      DIMWISE_PATH("row: several packs");
      Pack<Element> packs[U];
      input.read_packs(packs, U, run + pack * N * stride, depth * N * stride, stride, N);
      state.absorb(U * N, [&](int i) { return convert<Lane>(packs[i / N].at[i % N]); }, [] {});
    }
    for (; pack < end; pack += depth) {
      const int64_t offset = run + pack * N * stride, left = length - pack * N;
      if (left >= N) {
        DIMWISE_PATH("row: one pack");
        const Pack<Element> one = input.template read_pack<N>(offset, stride, N);
        state.absorb(N, [&](int i) { return convert<Lane>(one.at[i]); }, [] {});
      } else {
        DIMWISE_PATH("row: ragged end");
        state.absorb(
            int(left), [&](int i) { return convert<Lane>(input.read(offset + i * stride)); },
            [] {});
      }
    }
  });
  job.deliver(state, seat, 0);
}

template <class Reducer>
DIMWISE_KERNEL reduce_columns(const __grid_constant__ ReduceJob<Reducer> job) {
  using Element = typename Reducer::Element;
  using Lane = typename Reducer::Lane;
  using State = typename ReduceJob<Reducer>::State;
  constexpr int N = kPackSize<Element>, U = 2 * kPacksInFlight;
  const Seat seat = job.grid.template seat<N>(job.layout);
  const Access<Element> input{job.layout.operands[kInput]};
  const int64_t pitch = job.layout.steps.stride[kInput], stride = job.layout.columns.stride[kInput];
  const int depth = job.grid.teams.depth;

  State states[N];
  DIMWISE_UNROLL
  for (State& state : states) state = State::empty();
  job.for_runs(seat, [&](int64_t run, int64_t step, int64_t end) {
    const auto absorb = [&](auto count) {
      constexpr int kCount = decltype(count)::value;
      for (; step + (kCount - 1) * depth < end; step += kCount * depth) {
        DIMWISE_PATH("columns: absorb");
        Pack<Element> rows[kCount];
        input.read_packs(rows, kCount, run + step * pitch, depth * pitch, stride, seat.columns);
        DIMWISE_UNROLL
        for (int n = 0; n < N; ++n) {
          if (n < seat.columns)
            states[n].absorb(kCount, [&](int i) { return convert<Lane>(rows[i].at[n]); }, [] {});
        }
      }
    };
    absorb(std::integral_constant<int, U>{});
    absorb(std::integral_constant<int, 1>{});
  });
  DIMWISE_UNROLL
  for (int n = 0; n < N; ++n) job.deliver(states[n], seat, n);
}

template <class Reducer>
DIMWISE_KERNEL merge_parts(const __grid_constant__ ReduceJob<Reducer> job) {
  DIMWISE_PATH("merge parts");
  const int64_t slice = job.mergers.index(), columns = job.layout.columns.size;
  const bool active = slice < job.grid.lines * columns;
  auto state = ReduceJob<Reducer>::State::empty();
  for (int64_t part = job.mergers.along(); active && part < job.grid.parts;
       part += job.mergers.depth) {
    state.merge(job.partials[slice * job.grid.parts + part]);
  }
  state = merge_team(state, job.mergers);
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
  const int64_t units = runs * run_units, packs = ceil_div(columns.size, N);

  Grid grid{.lines = kept.count()};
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
