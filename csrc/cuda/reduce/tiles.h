// Reduces slices of any layout and dtype to their outputs, or merges saved states. A block stages
// the tiles of one part in turn, and the threads of a team take a slice's steps in turn. If there
// are several parts, a second kernel merges their states in a fixed order.
#pragma once

#include "cuda/collectives.h"
#include "cuda/memory/tile.h"
#include "cuda/reduce/outputs.h"
#include "cuda/reduce/tiling.h"

namespace dimwise::DIMWISE_TARGET {

// A thread merges this many parts by itself for about the cost of one step of a team's merge.
inline constexpr int kPartsPerMerger = 2;

using FewElements = Held<1, 8>;

template <Reducible A>
struct ReduceJob : Finisher<A> {
  using Element = ElementOf<A>;
  using Weight = std::conditional_t<Weighted<A>, Element, None>;
  using Lane = typename A::Lane;
  using State = StateOf<A>;

  int64_t first_position;
  ReduceTiling tiling;
  Staging values, weights;
  State* partials;  // indexed by slice and then by part; null for one part, or for saved states
  Teams merge_teams;
  int64_t slices;
  Layout layout;
  // the offset in shared memory where merge_parts() stages the partial states
  int staged_parts = 0;
  Offsets turn{};  // the offsets from one of a thread's short slices to its next

  // Adds `count` elements to `state`. The first is at `position` in its slice, and the others
  // follow at intervals of `apart` steps.
  template <class Form = InMemory>
  __device__ __forceinline__ void add(State& state, const SharedSpan<Element>& x,
                                      const SharedSpan<Weight>& w, int count, int64_t position,
                                      int apart) const {
    const auto weight = [w](int i) {
      if constexpr (Weighted<A>) return convert<Lane>(w[i]);
    };
    const int64_t step = apart * layout.axes[kSteps].stride[kPositions];
    const Positions positions{first_position + position, step, step};
    add_block(
        this->accumulator, state,
        block_of<Form>(
            count, [x](int i) { return convert<Lane>(x[i]); }, weight, NoPrefetch{}, positions));
  }

  // Reduces and finishes each of the thread's slices, which lie wholly in the tile.
  template <class Form>
  __device__ __forceinline__ void reduce_per_thread(const Tile<Element>& tile,
                                                    const Tile<Weight>& weight_tile, const Box& box,
                                                    const Offsets& corner) const {
    DIMWISE_PATH("reduce short slices");
    const Slice first = tiling.first_slice(box);
    SharedSpan<Element> x = tile.span(first, 0);
    SharedSpan<Weight> w = weight_tile.span(first, 0);
    Offsets at = offsets_of(layout, corner, first);
    const int x_turn = values.placement.stride.dot(tiling.next_slice);
    const int w_turn = weights.placement.stride.dot(tiling.next_slice);
    DIMWISE_NO_UNROLL
    for (int left = tiling.slices_of(first, box); left > 0; --left) {
      State state = this->empty();
      add<Form>(state, x, w, box[kSteps], at[kPositions], 1);
      this->finish(state, at);
      x.first += x_turn, w.first += w_turn;
      at.advance(turn, 1);
    }
  }
};

template <Reducible A>
DIMWISE_KERNEL(kResidentBlocksFor<StateOf<A>>)
reduce_tiles(const __grid_constant__ ReduceJob<A> job) {
  using Job = ReduceJob<A>;
  const Layout& layout = job.layout;
  const ReduceTiling& tiling = job.tiling;
  const Teams& teams = tiling.teams;
  Assignment mine = tiling.template assignment<PartOrder::Last>(layout, blockIdx.x);
  int64_t steps = layout.size(kSteps);
  if (tiling.class_bits > 0) {
    DIMWISE_PATH("shift a strip to its sectors");
    steps = tiling.shift_to_class(layout, mine);
    if (mine.box[kColumns] <= 0) return;
  }
  const Slice slice = tiling.first_slice(mine.box);
  const int64_t first_tile = (mine.part >> tiling.class_bits) * tiling.part_tiles;
  int64_t run = 0, first_step = first_tile * tiling.tile[kSteps];
  if (first_tile >= tiling.run_tiles) {
    DIMWISE_PATH("start in a later run");
    run = first_tile / tiling.run_tiles;
    first_step = (first_tile - run * tiling.run_tiles) * tiling.tile[kSteps];
  }

  auto state = job.empty();
  DIMWISE_NO_UNROLL
  for (int left = int(min(tiling.part_tiles, tiling.slice_tiles - first_tile)); left > 0; --left) {
    Offsets at = moved(mine.corner, layout.axes[kSteps], first_step);
    if (run > 0) at.advance(layout.reduced_offsets(run), 1);
    Box box = mine.box;
    box[kSteps] = int(min(steps - first_step, int64_t{tiling.tile[kSteps]}));
    const Tile<typename Job::Element> values(job.values, layout.operands[kInput], at[kInput]);
    const Tile<typename Job::Weight> weights(job.weights, layout.operands[kSecondInput],
                                             at[kSecondInput]);
    values.fetch(layout.operands[kInput], box);
    weights.fetch(layout.operands[kSecondInput], box);
    wait_for_tiles();
    if (tiling.is_per_thread) {
      // The shortest slices are unrolled, since a loop would cost more than their arithmetic.
      if constexpr (Common<A>) {
        if (box[kSteps] <= FewElements::kMost)
          return job.template reduce_per_thread<FewElements>(values, weights, box, mine.corner);
      }
      return job.template reduce_per_thread<InMemory>(values, weights, box, mine.corner);
    }

    if (const int count = teams.share_of(box[kSteps]); slice.exists && count > 0) {
      job.add(state, values.span(slice, teams.along(), teams.depth()),
              weights.span(slice, teams.along(), teams.depth()), count,
              moved(offsets_of(layout, at, slice), layout.axes[kSteps], teams.along())[kPositions],
              teams.depth());
    }
    if (left > 1) __syncthreads();  // before the next tile overwrites this one
    first_step += tiling.tile[kSteps];
    if (first_step >= layout.size(kSteps)) first_step = 0, ++run;
  }

  state = merge_team(job.accumulator, state, teams);
  if (!slice.exists || teams.along() != 0) return;
  if (job.partials) {
    job.partials[number_of(layout, mine, slice) * tiling.parts + mine.part] = state;
  } else {
    job.finish(state, offsets_of(layout, mine.corner, slice));
  }
}

// A team merges the states of one slice: those that reduce_tiles() left, or saved ones in kInput.
template <Reducible A>
DIMWISE_KERNEL(1)
merge_parts(const __grid_constant__ ReduceJob<A> job) {
  DIMWISE_PATH("merge parts");
  using State = StateOf<A>;
  const Layout& layout = job.layout;
  const int64_t slice = job.merge_teams.index_in_grid();
  const int64_t parts = slice < job.slices ? job.tiling.parts : 0;
  const Offsets at = layout.slice_offsets(slice);
  const int64_t first = job.merge_teams.along(), apart = job.merge_teams.depth();
  const auto staged = [&](int64_t part) -> State& {
    const int place = int(part >> job.merge_teams.depth_bits) * blockDim.x + threadIdx.x;
    return in_shared<State>(job.staged_parts + place * int{sizeof(State)});
  };
  if (job.partials) {
    DIMWISE_NO_UNROLL
    for (int64_t part = first; part < parts; part += apart)
      fetch_object(staged(part), job.partials[slice * parts + part]);
    wait_for_copies();
  }

  State state = job.empty();
  DIMWISE_NO_UNROLL
  for (int64_t part = first; part < parts; part += apart) {
    const int64_t saved = at[kInput] + part * layout.axes[kSteps].stride[kInput];
    job.accumulator.merge(
        state, job.partials
                   ? staged(part)
                   : load_state(job.accumulator, words_at(layout.operands[kInput], saved)));
  }
  state = merge_team(job.accumulator, state, job.merge_teams);
  if (slice < job.slices && job.merge_teams.along() == 0) job.finish(state, at);
}

template <Reducible A>
void reduce_in_tiles(const A& accumulator, const Plan& plan, Context& context) {
  using Job = ReduceJob<A>;
  using Element = typename Job::Element;
  constexpr int kStateBytes = sizeof(typename Job::State);
  Axes runs = plan.along;
  Axis steps = runs.take(0);
  if (runs.count() == 0) steps.size = 0, runs = {};
  Job job{{accumulator, plan},
          plan.first_position,
          {},
          {},
          {},
          nullptr,
          {},
          plan.kept.count(),
          Layout(plan, steps, plan.kept, plan.kept.faster_than(steps, kInput))};
  job.layout.add_reduced(runs);
  if (reads_states(plan)) {
    job.tiling.parts = steps.size;
    return launch(merge_parts<A>, job.merge_teams.blocks_for(job.slices), 0, job, context.stream());
  }

  job.tiling = {job.layout, runs.count(), sizeof(Element) + kBytesInTile<typename Job::Weight>,
                kStateBytes};
  job.tiling.align_to_sectors(job.layout, kStateBytes);
  const ReduceTiling& tiling = job.tiling;
  job.turn =
      offsets_of(job.layout, {}, {tiling.next_slice[kColumns], tiling.next_slice[kLines], true});
  SharedBytes shared;
  shared.reserve(exchanged_states(tiling.teams) * kStateBytes);
  job.values = Staging::of<Element>(job.layout, kInput, tiling, false, shared);
  if constexpr (Weighted<A>)
    job.weights = Staging::of<Element>(job.layout, kSecondInput, tiling, false, shared);
  if (tiling.parts > 1) {
    job.partials =
        static_cast<typename Job::State*>(context.scratch(job.slices * tiling.parts * kStateBytes));
  }
  launch(reduce_tiles<A>, tiling.blocks(), shared.used, job, context.stream());
  if (tiling.parts == 1) return;

  job.merge_teams.depth_bits =
      min(ceil_log2(ceil_div(tiling.parts, kPartsPerMerger)), block_bits());
  shared = {};
  shared.reserve(exchanged_states(job.merge_teams) * kStateBytes);
  job.staged_parts = shared.reserve(ceil_div(tiling.parts, job.merge_teams.depth()) *
                                    tuning().block_threads * kStateBytes);
  launch(merge_parts<A>, job.merge_teams.blocks_for(job.slices), shared.used, job,
         context.stream());
}

}  // namespace dimwise::DIMWISE_TARGET
