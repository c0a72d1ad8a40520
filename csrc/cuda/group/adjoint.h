// The gradient of a scan within groups, in three launches. It takes the scan's input in kInput and
// the gradient of its results in kSecondInput, and writes the input's gradient.
//
// One accumulator scans the input to a trace, which never leaves shared memory. Another runs the
// opposite way, and reads the gradient, the input and the trace. So a block first goes forwards
// through its part, and keeps a checkpoint before each tile. Then it takes the tiles from last to
// first, and scans each both ways.
#pragma once

#include "cuda/group/scan.h"

namespace dimwise::DIMWISE_TARGET::segmented {

// The first two launches total the pieces of the groups that are cut, and read nothing else.
enum class AdjointLaunch : uint8_t { ForwardTotals, BackwardTotals, Gradients };

template <Scannable Forward, Scannable Back>
struct AdjointJob {
  Scanner<Forward> forward;
  Scanner<Back> back;
  GroupTiling tiling;
  StateOf<Forward>* checkpoints = nullptr;
  AdjointLaunch stage = AdjointLaunch::Gradients;

  // The state before the tile at position `first` of a part, which must not be its first tile. Any
  // two such tiles start at least a tile apart, so they get different checkpoints.
  __device__ __forceinline__ StateOf<Forward>& checkpoint(const Place& place, const Part& part,
                                                          int first) const {
    const int64_t number = (part.begin + first) / tiling.rows - 1;
    return checkpoints[number * tiling.slices + tiling.slice_of(place)];
  }
};

template <Scannable Forward, Scannable Back>
DIMWISE_KERNEL(2)
scan_parts_both_ways(const __grid_constant__ AdjointJob<Forward, Back> job) {
  using enum AdjointLaunch;
  using Element = ElementOf<Back>;
  const GroupTiling& tiling = job.tiling;
  const Groups& groups = tiling.groups;
  if (job.stage == Gradients) check_offsets(groups.offsets, groups.count, groups.steps);
  const Place place =
      tiling.find_work(job.stage == ForwardTotals ? PartSource::Search : PartSource::Earlier);
  const Part& part = place.block.part;
  Walk walk{tiling, place, groups.reverse}, back{tiling, place, !groups.reverse};
  if (job.stage == ForwardTotals && !walk.has_later_piece()) return;
  if (job.stage == BackwardTotals && !back.has_later_piece()) return;
  const auto start =
      job.stage == ForwardTotals ? job.forward.empty() : job.forward.ends_of_piece(walk).before;
  auto carry = start;
  auto back_carry = job.stage == Gradients ? job.back.ends_of_piece(back).before : job.back.empty();

  // One loop makes both sweeps, so that the forward scan is compiled once. It turns at the last
  // tile, whose checkpoint is still in `carry`.
  bool returns = false;
  DIMWISE_NO_UNROLL
  for (int first = 0; 0 <= first && first < part.size;
       first += returns ? -tiling.rows : tiling.rows) {
    __syncthreads();  // before this tile overwrites the previous one
    if (returns) {
      DIMWISE_PATH("resume a group from a checkpoint");
      carry = first > 0 && place.exists ? job.checkpoint(place, part, first) : start;
    } else if (job.stage != ForwardTotals) {
      returns = first + tiling.rows >= part.size;
      if (!returns && first > 0 && place.exists && tiling.teams.along() == 0)
        job.checkpoint(place, part, first) = carry;
    }
    const Tile tile = walk.tile_at(first);
    if (returns) fetch<Element>(tiling, tile, kSecondInput, job.back.inputs[0]);
    job.forward.load(walk, tile);
    const auto ends = job.forward.scan_stretches(walk, carry);
    if (!returns) continue;

    job.forward.scan(walk, ends, ends.after, false);
    back.enter(tile);
    __syncthreads();  // before other threads read the trace
    const auto back_ends = job.back.scan_stretches(back, back_carry);
    if (job.stage != Gradients) continue;
    job.back.scan(back, back_ends, back_ends.after, false);
    __syncthreads();
    store<Element>(tiling, tile, kResult, job.back.results);
  }
  if (job.stage == ForwardTotals) job.forward.post(walk, carry);
  if (job.stage == BackwardTotals) job.back.post(back, back_carry);
}

// `groups.reverse` is the direction of `forward`, and `options` are its own.
template <Scannable Forward, Scannable Back>
void scan_both_ways(const Forward& forward, const ScanOptions& options, const Back& back,
                    const Groups& groups, const Plan& plan, Context& context) {
  using enum AdjointLaunch;
  using Element = ElementOf<Back>;
  static_assert(std::is_same_v<ElementOf<Forward>, Element> && !Stops<Forward> && !Stops<Back>);
  const Footprint needs{.element = 3 * sizeof(Element),
                        .piece = sizeof(StateOf<Forward>) + sizeof(StateOf<Back>),
                        .checkpoint = sizeof(StateOf<Forward>),
                        .folds_pieces = true};
  AdjointJob<Forward, Back> job{{{forward, options}}, {{back}}, {groups, plan, kInput, needs}};
  GroupTiling& tiling = job.tiling;
  tiling.reserve_states(max(sizeof(Segment<StateOf<Forward>>), sizeof(Segment<StateOf<Back>>)));
  for (int& input : job.back.inputs) input = tiling.reserve_tile(sizeof(Element));
  job.back.results = job.back.inputs[0];
  job.forward.inputs[0] = job.back.inputs[1], job.forward.results = job.back.inputs[2];
  job.forward.pieces = tiling.allocate_pieces<StateOf<Forward>>(context);
  job.back.pieces = tiling.allocate_pieces<StateOf<Back>>(context);
  if (const int64_t count = tiling.checkpoints(); count > 0)
    job.checkpoints = static_cast<StateOf<Forward>*>(context.scratch(count * needs.checkpoint));
  for (const AdjointLaunch stage : {ForwardTotals, BackwardTotals, Gradients}) {
    job.stage = stage;
    if (stage != Gradients && tiling.parts == 1) continue;
    launch(scan_parts_both_ways<Forward, Back>,
           tiling.blocks(stage == Gradients ? tiling.shares : tiling.parts), tiling.shared_bytes,
           job, context.stream());
  }
}

}  // namespace dimwise::DIMWISE_TARGET::segmented
