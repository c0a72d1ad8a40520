// The GPU's reduce engine. A block stages the tiles of one part in turn, and the threads of a team
// take a slice's steps in turn. If there are several parts, a second kernel merges them in a fixed
// order.
#pragma once

#include "core/saved_state.h"
#include "cuda/collectives.h"
#include "cuda/memory/tile.h"
#include "cuda/reduce/tiling.h"

namespace dimwise::DIMWISE_TARGET {

// A thread merges this many parts by itself for about the cost of one step of a team's merge.
inline constexpr int kPartsPerMerger = 2;

// What an output is most often stored as, given the type of the elements.
template <class Element, class Output>
using UsuallyStored = std::conditional_t<std::is_integral_v<Output>, int64_t,
                                         std::conditional_t<is_real<Element>, Element, Output>>;

template <Reducible A>
struct ReduceJob {
  using Element = ElementOf<A>;
  using Weight = std::conditional_t<Weighted<A>, Element, None>;
  using Lane = typename A::Lane;
  using State = StateOf<A>;

  A accumulator;
  Phase phase;
  int64_t first_position;
  ReduceTiling tiling;
  Staging values, weights;
  State* partials;  // by slice, then part; null if the parts are the saved states in kInput
  Teams mergers;
  int64_t slices;
  Layout layout;

  __device__ __forceinline__ State empty() const { return accumulator.template empty<Lane>(); }

  // The thread's steps of a slice, in tiles whose corner is at `at`.
  __device__ __forceinline__ void add(State& state, const Tile<Element>& tile,
                                      const Tile<Weight>& weight_tile, const Slice& slice,
                                      int steps, const Offsets& at) const {
    const Teams& teams = tiling.teams;
    const int count = teams.share_of(steps);
    if (!slice.exists || count == 0) return;
    const Strand<Element> x = tile.strand(slice, teams.along(), teams.depth());
    const Strand<Weight> w = weight_tile.strand(slice, teams.along(), teams.depth());
    const auto weight = [w](int i) {
      if constexpr (Weighted<A>) return convert<Lane>(w[i]);
    };
    const int64_t apart = layout.axes[kSteps].stride[kSecondInput];
    const Positions positions{first_position + at[kSecondInput] + teams.along() * apart,
                              teams.depth() * apart};
    add_block(accumulator, state,
              block_of(
                  count, [x](int i) { return convert<Lane>(x[i]); }, weight, NoPrefetch{},
                  positions));
  }

  __device__ __forceinline__ void finish(const State& state, const Offsets& at) const {
    if (phase == Phase::Summarise || phase == Phase::Merge) {
      DIMWISE_PATH("save a state");
      return save_state(accumulator, state, words_at(layout.operands[kResult], at[kResult]));
    }
    for_outputs<A>([&]<int K>() { write_output<K>(state, at); });
  }

  template <int K>
  __device__ __forceinline__ void write_output(const State& state, const Offsets& at) const {
    using Output = OutputOf<A, K>;
    const Operand& to = layout.operands[output_slot(K)];
    if (!to.data) return;
    const auto value = [&] {
      if constexpr (K == 0 && HasSliceInput<A>) {
        if (const Operand& given = layout.operands[kExtraInput]; given.data)
          return accumulator.template finish<K, Lane>(
              state, read_element<typename A::SliceInput>(given, at[kExtraInput]));
      }
      return accumulator.template finish<K, Lane>(state);
    }();
    write_element<UsuallyStored<Element, Output>>(to, at[output_slot(K)], convert<Output>(value));
  }

  // Merges the team's states of a slice, and stores the outcome.
  __device__ __forceinline__ void deliver(const State& own, const Assignment& mine,
                                          const Slice& slice) const {
    const State state = merge_team(accumulator, own, tiling.teams);
    if (!slice.exists || tiling.teams.along() != 0) return;
    if (partials) {
      partials[number_of(layout, mine, slice) * tiling.parts + mine.part] = state;
    } else {
      finish(state, offsets_of(layout, mine.corner, slice));
    }
  }
};

template <Reducible A>
DIMWISE_KERNEL(kResidentWith<StateOf<A>>)
reduce_tiles(const __grid_constant__ ReduceJob<A> job) {
  using Job = ReduceJob<A>;
  const Layout& layout = job.layout;
  const ReduceTiling& tiling = job.tiling;
  const Assignment mine = tiling.template assignment<PartOrder::Last>(layout, blockIdx.x);
  const int64_t first_tile = mine.part * tiling.part_tiles;
  int64_t run = 0, first_step = first_tile * tiling.tile[kSteps];
  if (first_tile >= tiling.run_tiles) {
    DIMWISE_PATH("start in a later run");
    run = first_tile / tiling.run_tiles;
    first_step = (first_tile - run * tiling.run_tiles) * tiling.tile[kSteps];
  }

  // A thread has several slices only if the tile holds all of each.
  auto state = job.empty();
  DIMWISE_NO_UNROLL
  for (int left = int(min(tiling.part_tiles, tiling.slice_tiles - first_tile)); left > 0; --left) {
    Offsets at = moved(layout.reduced_offsets(run), layout.axes[kSteps], first_step);
    at.advance(mine.corner, 1);
    Box box = mine.box;
    box[kSteps] = tiling.extent(layout, kSteps, first_step);
    const Tile<typename Job::Element> values(job.values, layout.operands[kInput], at[kInput]);
    const Tile<typename Job::Weight> weights(job.weights, layout.operands[kSecondInput],
                                             at[kSecondInput]);
    values.fetch(layout.operands[kInput], box);
    weights.fetch(layout.operands[kSecondInput], box);
    wait_for_tiles();

    tiling.for_slices(box, [&](const Slice& slice) {
      job.add(state, values, weights, slice, box[kSteps], at);
      if (left > 1) return;
      job.deliver(state, mine, slice);
      state = job.empty();
    });
    if (left == 1) return;
    __syncthreads();  // before the next tile overwrites this one
    first_step += tiling.tile[kSteps];
    if (first_step >= layout.size(kSteps)) first_step = 0, ++run;
  }
}

template <Reducible A>
DIMWISE_KERNEL(1)
merge_parts(const __grid_constant__ ReduceJob<A> job) {
  DIMWISE_PATH("merge parts");
  const Layout& layout = job.layout;
  const int64_t slice = job.mergers.index_in_grid();
  const int64_t parts = slice < job.slices ? job.tiling.parts : 0;
  const Offsets at = layout.slice_offsets(slice);
  const auto state_of = [&](int64_t part) {
    if (part >= parts) return job.empty();
    if (job.partials) return job.partials[slice * parts + part];
    const int64_t saved = at[kInput] + part * layout.axes[kSteps].stride[kInput];
    return load_state(job.accumulator, words_at(layout.operands[kInput], saved));
  };

  // Each state is asked for a merge before it is needed.
  auto state = job.empty(), next = state_of(job.mergers.along());
  DIMWISE_NO_UNROLL
  for (int64_t part = job.mergers.along(); part < parts; part += job.mergers.depth()) {
    const auto later = state_of(part + job.mergers.depth());
    job.accumulator.merge(state, next);
    next = later;
  }
  state = merge_team(job.accumulator, state, job.mergers);
  if (slice < job.slices && job.mergers.along() == 0) job.finish(state, at);
}

template <Reducible A>
void reduce(const A& accumulator, const Plan& plan, Context& context) {
  if (plan.phase == Phase::Measure) return measure(accumulator, plan);
  using Job = ReduceJob<A>;
  using Element = typename Job::Element;
  constexpr int kStateBytes = sizeof(typename Job::State);
  Axes runs = plan.along;
  Axis steps = runs.take(0);
  if (runs.count() == 0) steps.size = 0, runs = {};
  Job job{accumulator, plan.phase, plan.first_position, {}, {}, {}, nullptr, {}, plan.kept.count(),
          Layout(plan, steps, plan.kept, plan.kept.faster_than(steps, kInput))};
  job.layout.add_reduced(runs);
  const auto merge = [&] {
    launch(merge_parts<A>, job.mergers.blocks_for(job.slices),
           exchanged_states(job.mergers) * kStateBytes, job, context.stream());
  };
  if (reads_states(plan)) {
    job.tiling.parts = steps.size;
    return merge();
  }

  job.tiling = {job.layout, runs.count(), sizeof(Element) + kBytesInTile<typename Job::Weight>};
  const Tiling& tiling = job.tiling;
  SharedBytes shared;
  shared.reserve(exchanged_states(tiling.teams) * kStateBytes);
  job.values = Staging::of<Element>(job.layout, kInput, tiling.tile, false, shared);
  if constexpr (Weighted<A>)
    job.weights = Staging::of<Element>(job.layout, kSecondInput, tiling.tile, false, shared);
  if (tiling.parts > 1) {
    job.partials =
        static_cast<typename Job::State*>(context.scratch(job.slices * tiling.parts * kStateBytes));
    job.mergers.depth_bits = min(log2_above(tiling.parts / kPartsPerMerger), block_bits());
  }
  launch(reduce_tiles<A>, tiling.blocks(), shared.used, job, context.stream());
  if (tiling.parts > 1) merge();
}

}  // namespace dimwise::DIMWISE_TARGET
