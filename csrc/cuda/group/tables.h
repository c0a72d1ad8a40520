// Reduces a few slices by a few labels, with no sort. Each warp takes a chunk of the steps in their
// own order, and adds each step to its group's state in a table of its own in shared memory. A
// second launch merges the blocks' tables.
//
// Among the lanes that hold the same label, the first adds all their elements, in the order of the
// lanes. So nothing is added atomically.
#pragma once

#include "cuda/group/totals.h"

namespace dimwise::DIMWISE_TARGET::segmented {

// Shares the steps among blocks and warps. A table has an entry for each slice of each group.
struct TableTiling {
  // From this many slices on, a row is a whole sector, and gathering it wastes nothing.
  static constexpr int64_t kTooManySlices = 8;
  // The shared memory of the SM that tuning.h describes, and the blocks that enough_blocks gives
  // it.
  static constexpr int64_t kSharedBytesOfSm = 224 << 10, kBlocksOfSm = 6;

  Teams lanes;  // of a warp: across the slices, and along the steps
  Teams whole_block{0, block_bits()};
  int entries = 0, label_bits = 0;
  int warps = 0;  // those of a block that have a table
  int blocks = 0;
  int64_t chunk_length = 0;

  // This goes by shapes alone, so that the bits do not depend on whether the labels were sorted.
  static bool serves(const Groups& groups, const Plan& plan, int64_t state_bytes) {
    const int64_t slices = plan.kept.count();
    return groups.labels.data && groups.recast == Recast::None && plan.along.rank() == 1 &&
           slices < kTooManySlices && groups.count <= groups.steps / 4 &&
           groups.count * slices * state_bytes <= kMostSharedBytes;
  }

  TableTiling() = default;
  TableTiling(const Groups& groups, int64_t slices, int64_t state_bytes, int64_t element_bytes)
      : lanes{ceil_log2(slices), ceil_log2(kWarp) - ceil_log2(slices)},
        entries(int(groups.count * slices)),
        label_bits(ceil_log2(groups.count)) {
    const int64_t table_bytes = entries * state_bytes;
    warps = int(min(kMostSharedBytes / table_bytes, tuning().block_threads / kWarp));
    // All blocks should run at once, since their warps wait on latency and not on bandwidth.
    const int64_t resident = min(kSharedBytesOfSm / (warps * table_bytes), kBlocksOfSm + 0);
    const int64_t most = min(tuning().enough_blocks * resident / kBlocksOfSm,
                             scratch_limit(groups.steps * slices * element_bytes) / table_bytes);
    const int64_t least_length = max(groups.count, tuning().least_share * lanes.depth());
    chunk_length = round_up(max(ceil_div(groups.steps, most * warps), least_length), kWarp);
    blocks = int(ceil_div(groups.steps, chunk_length * warps));
  }
};

// Adds a warp's chunk of the steps to its table.
template <ReducesGroups A>
__device__ __forceinline__ void tally_chunk(const A& a, const GroupTiling& call,
                                            const TableTiling& tiling, int64_t chunk,
                                            StateOf<A>* table) {
  using Lane = typename A::Lane;
  using Element = ElementOf<A>;
  constexpr int kInputs = Totals<A>::kInputs, kBatch = 8;
  constexpr int kBatchesBetweenMerges = 64;  // add_briefly() stays accurate for so many.
  const Groups& groups = call.groups;
  const Teams& lanes = tiling.lanes;
  const int lane = int(threadIdx.x) % kWarp, slices = int(call.slices), slice = lanes.across();
  const uint32_t lanes_of_slice = ~0u / ((1u << lanes.width()) - 1) << slice;
  const Offsets at = call.layout.slice_offsets(min(slice, slices - 1));
  const int64_t begin = chunk * tiling.chunk_length;
  const int64_t end = min(begin + tiling.chunk_length, groups.steps);
  bool is_bad = false;

  int batches = 0;
  DIMWISE_NO_UNROLL
  for (int64_t first = begin; first < end;) {
    int64_t loaded[kBatch];
    Element elements[kBatch][kInputs];
    DIMWISE_UNROLL
    for (int i = 0; i < kBatch; ++i) {
      const int64_t step = min(first + i * lanes.depth() + lanes.along(), end - 1);
      loaded[i] = label_at(groups.labels, step);
      DIMWISE_UNROLL
      for (int k = 0; k < kInputs; ++k) {
        elements[i][k] = read_element<Element>(call.layout.operands[k],
                                               at[k] + step * call.layout.axes[kSteps].stride[k]);
      }
    }
    int labels[kBatch];
    DIMWISE_UNROLL
    for (int i = 0; i < kBatch; ++i) {
      is_bad |= loaded[i] >= groups.count;
      labels[i] = call.is_group(loaded[i]) ? int(loaded[i]) : -1;
    }

    // The loop is compiled once: each turn takes the batch's first step, and shifts the others.
    DIMWISE_NO_UNROLL
    for (int turn = 0; turn < kBatch && first < end; ++turn, first += lanes.depth()) {
      const bool is_present = labels[0] >= 0 && slice < slices && first + lanes.along() < end;
      const uint32_t peers =
          lanes_with_same(labels[0], tiling.label_bits, is_present) & lanes_of_slice;
      const bool leads = is_present && (peers & ((1u << lane) - 1)) == 0;
      StateOf<A>& entry = table[leads ? labels[0] * slices + slice : 0];
      StateOf<A> state = leads ? entry : a.template empty<Lane>();
      DIMWISE_NO_UNROLL
      for (uint32_t left = leads ? peers : 0; ballot(left != 0); left &= left - 1) {
        const int peer = left ? first_lane(left) : lane;
        Lane x[kInputs];
        DIMWISE_UNROLL
        for (int k = 0; k < kInputs; ++k) x[k] = shuffle(convert<Lane>(elements[0][k]), peer);
        if (left) {
          with_operands<A, Lane>([&](int k) { return x[k]; },
                                 Lane(call.first_step + first + (peer >> lanes.width_bits)),
                                 [&](const auto&... each) { add_briefly(a, state, each...); });
        }
      }
      if (leads) entry = state;
      sync_warp();
      DIMWISE_UNROLL
      for (int i = 1; i < kBatch; ++i) {
        labels[i - 1] = labels[i];
        DIMWISE_UNROLL
        for (int k = 0; k < kInputs; ++k) elements[i - 1][k] = elements[i][k];
      }
    }

    if (AddsBriefly<A, StateOf<A>, Lane> || AddsBriefly<A, StateOf<A>, Lane, Lane>) {
      if (++batches % kBatchesBetweenMerges > 0) continue;
      DIMWISE_NO_UNROLL
      for (int i = lane; i < tiling.entries; i += kWarp)
        a.merge(table[i], a.template empty<Lane>());
      sync_warp();
    }
  }
  if (is_bad) refuse_label();
}

// Fills the tables of a block's warps, and writes their total to `totals`, which is indexed by
// entry and then by block.
template <ReducesGroups A>
__device__ __forceinline__ void tally_block(const A& a, const GroupTiling& call,
                                            const TableTiling& tiling, StateOf<A>* totals) {
  DIMWISE_PATH("tally groups in tables");
  StateOf<A>* const tables = &in_shared<StateOf<A>>(0);
  const int thread = int(threadIdx.x), warp = thread / kWarp, entries = tiling.entries;
  DIMWISE_NO_UNROLL
  for (int i = thread; i < tiling.warps * entries; i += int(blockDim.x))
    tables[i] = a.template empty<typename A::Lane>();
  __syncthreads();
  if (warp < tiling.warps)
    tally_chunk(a, call, tiling, int64_t{blockIdx.x} * tiling.warps + warp,
                tables + warp * entries);
  __syncthreads();
  DIMWISE_NO_UNROLL
  for (int i = thread; i < entries; i += int(blockDim.x)) {
    StateOf<A> state = tables[i];
    DIMWISE_NO_UNROLL
    for (int other = 1; other < tiling.warps; ++other) a.merge(state, tables[other * entries + i]);
    totals[int64_t{i} * tiling.blocks + blockIdx.x] = state;
  }
}

}  // namespace dimwise::DIMWISE_TARGET::segmented
