// Reduces each group of sorted steps, in two launches. The first reads the input, and finishes the
// groups that lie within one part. The second merges the pieces of the others, finishes the empty
// groups, and checks the offsets.
#pragma once

#include "cuda/group/totals.h"

namespace dimwise::DIMWISE_TARGET::segmented {

template <ReducesGroups A>
struct ReduceJob : Totals<A> {
  using Lane = typename A::Lane;

  Phase phase;
  GroupTiling tiling;
  bool reads_input = true;  // true in the first launch

  __device__ __forceinline__ void finish(const Place& place, int64_t group,
                                         const StateOf<A>& state) const {
    finish_at(tiling.at(place, kResult, group), tiling.at(place, Groups::kPerGroup, group), state);
  }

  __device__ __forceinline__ void reduce_part(const Place& place) const {
    const Part& part = place.block.part;
    if (part.last < 0 || part.first == tiling.groups.count) return;
    Walk walk{tiling, place, false};
    StateOf<A> carry = this->empty();
    const auto close = [&](int64_t group, const StateOf<A>& state) {
      if (part.pieces == 1 || group != part.first) return finish(place, group, state);
      this->piece(tiling, place, place.block.number) = state;
    };
    DIMWISE_NO_UNROLL
    for (int first = 0; first < part.size; first += tiling.rows) {
      if (first > 0) __syncthreads();  // before this tile overwrites the previous one
      this->load(walk, walk.tile_at(first));
      this->for_totals(walk, this->scan_stretches(walk, carry), part.size, close);
    }
  }

  // The blocks of a group's pieces divide their slices among them. So the more pieces a group has,
  // the deeper is the team that merges them, and a thread has few.
  __device__ __forceinline__ void merge_pieces(const BlockWork& work) const {
    DIMWISE_PATH("pieces of a group");
    const Part& part = work.part;
    const int split_bits = min(bit_width(part.pieces) - 1, tiling.teams.width_bits);
    const Teams teams{tiling.teams.width_bits - split_bits, tiling.teams.depth_bits + split_bits};
    if (part.piece >> split_bits) return;
    const Place place = tiling.place_at(part.piece * teams.width() + teams.across());
    StateOf<A> state = this->empty();
    DIMWISE_NO_UNROLL
    for (int piece = teams.along(); place.exists && piece < part.pieces; piece += teams.depth())
      this->accumulator.merge(state, this->piece(tiling, place, work.number - part.piece + piece));
    state = merge_team(this->accumulator, state, teams);
    if (place.exists && teams.along() == 0) finish(place, part.first, state);
  }

 private:
  // `at` and `given_at` are the group's offsets in kResult and in Groups::kPerGroup. The function
  // is out of line, since a statistic's formulas can be long.
  __device__ __attribute__((noinline)) void finish_at(int64_t at, int64_t given_at,
                                                      StateOf<A> state) const {
    if (phase == Phase::Summarise) return this->save(tiling, at, state);
    const Operand& given = tiling.layout.operands[Groups::kPerGroup];
    const Lane own = given.data ? read_converted<Lane>(given, given_at) : Lane{};
    DIMWISE_NO_UNROLL
    for (int layer = 0; layer < this->accumulator.layers(); ++layer) {
      write_element<ElementOf<A>>(tiling.layout.operands[kResult],
                                  at + layer * tiling.groups.layer_stride[kResult],
                                  this->accumulator.result(state, layer, own));
    }
  }
};

template <ReducesGroups A>
DIMWISE_KERNEL(kResidentGroupBlocks<A>)
reduce_parts(const __grid_constant__ ReduceJob<A> job) {
  const GroupTiling& tiling = job.tiling;
  const Groups& groups = tiling.groups;
  if (!job.reads_input) check_offsets(groups.offsets, groups.count, groups.steps);
  const Place place = tiling.find_work(job.reads_input ? PartSource::Search
                                       : job.pieces    ? PartSource::Earlier
                                                       : PartSource::None);
  if (job.reads_input) return job.reduce_part(place);

  tiling.for_share_of_groups(place, [&](int64_t group, bool is_empty) {
    if (job.phase == Phase::Finish) {
      const int64_t at = tiling.at(place, Groups::kStates, group);
      job.finish(place, group,
                 job.after_saved(tiling, Groups::kStates, at, groups.stacked, job.empty()));
    } else if (is_empty) {
      job.finish(place, group, job.empty());
    }
  });
  if (place.block.part.pieces > 1) job.merge_pieces(place.block);
}

template <ReducesGroups A>
void reduce_sorted(const A& a, const Groups& groups, const Plan& plan, Context& context) {
  using Job = ReduceJob<A>;
  using State = StateOf<A>;
  constexpr int64_t kElementBytes = sizeof(ElementOf<A>);
  Job job{{a}, plan.phase, {groups, plan, kInput, {Job::kInputs * kElementBytes, sizeof(State)}}};
  GroupTiling& tiling = job.tiling;
  if (plan.phase != Phase::Finish) {
    tiling.reserve_states(sizeof(Segment<State>));
    for (int& input : job.inputs) input = tiling.reserve_tile(kElementBytes);
    job.pieces = tiling.allocate_pieces<State>(context);
    launch(reduce_parts<A>, tiling.blocks(tiling.parts), tiling.shared_bytes, job,
           context.stream());
  }
  job.reads_input = false;
  tiling.reserve_states(sizeof(State), int(tuning().block_threads));
  launch(reduce_parts<A>, tiling.blocks(tiling.shares), tiling.shared_bytes, job, context.stream());
}

}  // namespace dimwise::DIMWISE_TARGET::segmented
