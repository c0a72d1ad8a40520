// Reduces each group, in two launches. With sorted steps, the first reads the input, and finishes
// the groups that lie within one part. The second merges the pieces of the others, finishes the
// empty groups, and checks the offsets. With few labels, the two fill and merge tables instead.
//
// All these launches are of one kernel, so that a statistic's formulas are compiled once.
#pragma once

#include "cuda/group/tables.h"

namespace dimwise::DIMWISE_TARGET::segmented {

enum class ReduceLaunch : uint8_t { Parts, Pieces, FillTables, MergeTables };

template <ReducesGroups A>
struct ReduceJob : Totals<A> {
  using Lane = typename A::Lane;

  Phase phase;
  GroupTiling tiling;
  TableTiling tables{};
  ReduceLaunch stage = ReduceLaunch::Parts;

  template <bool Inlines = false>
  __device__ __forceinline__ void finish(const Place& place, int64_t group,
                                         const StateOf<A>& state) const {
    const int64_t at = tiling.at(place, kResult, group);
    const int64_t given_at = tiling.at(place, Groups::kPerGroup, group);
    Inlines ? write(at, given_at, state) : write_out_of_line(at, given_at, state);
  }

  __device__ __forceinline__ void reduce_part(const Place& place) const {
    const Part& part = place.block.part;
    if (part.last < 0 || part.first == tiling.groups.count) return;
    Walk walk{tiling, place, false};
    StateOf<A> carry = this->empty();
    const auto close = [&](int64_t group, const StateOf<A>& state) {
      if (part.pieces == 1 || group != part.first) return finish<!Lengthy<A>>(place, group, state);
      this->piece(tiling, place, place.block.number) = state;
    };
    DIMWISE_NO_UNROLL
    for (int first = 0; first < part.size; first += tiling.rows) {
      if (first > 0) __syncthreads();  // before this tile overwrites the previous one
      this->load(walk, walk.tile_at(first));
      this->for_totals(walk, this->scan_stretches(walk, carry), part.size, close);
    }
  }

  // Finishes the block's share of the groups that the first launch did not see.
  __device__ __forceinline__ void finish_unseen(const Place& place) const {
    tiling.for_share_of_groups(place, [&](int64_t group, bool is_empty) {
      if (phase == Phase::Finish) {
        finish(place, group, saved(tiling.at(place, Groups::kStates, group)));
      } else if (is_empty) {
        finish(place, group, this->empty());
      }
    });
  }

  // The blocks of a group's pieces divide their slices among them. So the more pieces a group has,
  // the deeper is the team that merges them, and a thread has few.
  __device__ __forceinline__ void merge_pieces(const BlockWork& work) const {
    DIMWISE_PATH("pieces of a group");
    const Part& part = work.part;
    const int split_bits = min(bit_width(uint32_t(part.pieces)) - 1, tiling.teams.width_bits);
    const Teams teams{tiling.teams.width_bits - split_bits, tiling.teams.depth_bits + split_bits};
    if (part.piece >> split_bits) return;
    const Place place = tiling.place_at(part.piece * teams.width() + teams.across());
    const int64_t first = (work.number - part.piece) * tiling.slices + tiling.slice_of(place);
    const auto state = total_of(first, tiling.slices, place.exists ? part.pieces : 0, teams);
    if (place.exists && teams.along() == 0) finish(place, part.first, state);
  }

  // A block takes one entry of all the tables.
  __device__ __forceinline__ void merge_tables() const {
    const int count = phase == Phase::Finish ? 0 : tables.blocks;
    auto state = total_of(int64_t{blockIdx.x} * count, 1, count, tables.whole_block);
    if (threadIdx.x > 0) return;
    Offsets at = tiling.layout.slice_offsets(blockIdx.x % uint32_t(tiling.slices));
    at.advance(tiling.groups.stride, blockIdx.x / uint32_t(tiling.slices));
    if (phase == Phase::Finish) state = saved(at[Groups::kStates]);
    write_out_of_line(at[kResult], at[Groups::kPerGroup], state);
  }

 private:
  __device__ __forceinline__ StateOf<A> saved(int64_t at) const {
    return this->after_saved(tiling, Groups::kStates, at, tiling.groups.stacked, this->empty());
  }

  __device__ __forceinline__ static Lane read_as_lane(const Operand& operand, int64_t at) {
    if (!is_native(operand, dtype_of<ElementOf<A>>)) return read_converted<Lane>(operand, at);
    return convert<Lane>(static_cast<const ElementOf<A>*>(operand.data)[at]);
  }

  // Merges `count` of the first launch's states, as merge_team() does. The whole block must call
  // this function.
  __device__ __attribute__((noinline)) StateOf<A> total_of(int64_t first, int64_t apart, int count,
                                                           Teams teams) const {
    StateOf<A> state = this->empty();
    DIMWISE_NO_UNROLL
    for (int i = teams.along(); i < count; i += teams.depth())
      this->accumulator.merge(state, this->pieces[first + i * apart]);
    return merge_team(this->accumulator, state, teams);
  }

  // A statistic's formulas can be long, so all but its busiest use of them share this copy.
  __device__ __attribute__((noinline)) void write_out_of_line(int64_t at, int64_t given_at,
                                                              StateOf<A> state) const {
    write(at, given_at, state);
  }
  // `at` and `given_at` are the group's offsets in kResult and in Groups::kPerGroup.
  __device__ __forceinline__ void write(int64_t at, int64_t given_at,
                                        const StateOf<A>& state) const {
    if (phase == Phase::Summarise) return this->save(tiling, at, state);
    const Operand& given = tiling.layout.operands[Groups::kPerGroup];
    const Lane own = given.data ? read_as_lane(given, given_at) : Lane{};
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
  using enum ReduceLaunch;
  const GroupTiling& tiling = job.tiling;
  const Groups& groups = tiling.groups;
  if (job.stage == FillTables) return tally_block(job.accumulator, tiling, job.tables, job.pieces);
  if (job.stage == MergeTables) return job.merge_tables();

  if (job.stage == Pieces) check_offsets(groups.offsets, groups.count, groups.steps);
  const Place place = tiling.find_work(job.stage == Parts ? PartSource::Search
                                       : job.pieces       ? PartSource::Earlier
                                                          : PartSource::None);
  if (job.stage == Parts) return job.reduce_part(place);
  job.finish_unseen(place);
  if (place.block.part.pieces > 1) job.merge_pieces(place.block);
}

template <ReducesGroups A>
void reduce(const A& a, const Groups& groups, const Plan& plan, Context& context) {
  using enum ReduceLaunch;
  using Job = ReduceJob<A>;
  using State = StateOf<A>;
  constexpr int64_t kElementBytes = sizeof(ElementOf<A>);
  const bool uses_tables = TableTiling::serves(groups, plan, sizeof(State));
  if (plan.phase == Phase::Measure) return describe_states<A>(plan, !uses_tables);

  Job job{{a}, plan.phase, {groups, plan, kInput, {Job::kInputs * kElementBytes, sizeof(State)}}};
  GroupTiling& tiling = job.tiling;
  const auto run = [&](ReduceLaunch stage, int64_t blocks, int64_t shared_bytes) {
    job.stage = stage;
    launch(reduce_parts<A>, blocks, int(shared_bytes), job, context.stream());
  };
  if (uses_tables)
    job.tables = {groups, tiling.slices, sizeof(State), size_of(plan.operands[kInput].dtype)};
  if (uses_tables && plan.phase != Phase::Finish) {
    const int64_t table_bytes = job.tables.entries * sizeof(State);
    job.pieces = static_cast<State*>(context.scratch(job.tables.blocks * table_bytes));
    run(FillTables, job.tables.blocks, job.tables.warps * table_bytes);
  } else if (plan.phase != Phase::Finish) {
    tiling.reserve_states(sizeof(Segment<State>));
    for (int& input : job.inputs) input = tiling.reserve_tile(kElementBytes);
    job.pieces = tiling.allocate_pieces<State>(context);
    run(Parts, tiling.blocks(tiling.parts), tiling.shared_bytes);
  }
  tiling.reserve_states(sizeof(State), int(tuning().block_threads));
  uses_tables ? run(MergeTables, job.tables.entries, tiling.shared_bytes)
              : run(Pieces, tiling.blocks(tiling.shares), tiling.shared_bytes);
}

}  // namespace dimwise::DIMWISE_TARGET::segmented
