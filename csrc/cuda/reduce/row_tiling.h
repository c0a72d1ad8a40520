// Decides from a plan's shape and strides whether its rows can be streamed, and divides them among
// threads for rows.h.
//
// A slice is one or more runs of adjacent elements. A run is cut into 16-byte packs. A squad of
// `lanes` adjacent threads reads a batch of packs at a time, each thread every `lanes`-th pack:
//
//   many rows        a team is one squad, of 2 threads for short rows and a warp for long ones
//   fewer rows       the team grows to a block
//   a few rows       each is cut into parts, whose blocks take its batches in turn
//   several runs     a team is several squads, which take the runs in turn
#pragma once

#include "cuda/memory/transfer.h"

namespace dimwise::DIMWISE_TARGET {

// The packs that a thread loads before it waits: 32 elements, or fewer if they fill 32 registers.
constexpr int packs_in_a_batch(int64_t element_bytes) { return element_bytes == 2 ? 4 : 8; }

struct Rows {
  Axis steps, runs, lines, sheets;  // `lines` and `sheets` are the kept axes
  uint32_t slices;
  Teams teams;
  int head_mask = 0;  // Packs start at offsets in the tensor that are multiples of head_mask + 1.
  int lane_bits = 0;  // log2 of the threads in a squad
  int squads = 1;     // the squads that share a slice, over all of its parts
  Divisor parts, squads_in_a_run, lines_in_a_sheet;

  static bool can_stream(const Plan& plan, DType element) {
    // Shorter runs are faster with one thread each, or if ragged are mostly loose elements.
    constexpr int64_t kFewestPacks = 8, kFewestRaggedPacks = 128;
    if (reads_states(plan) || !is_native(plan.operands[kInput], element) ||
        plan.along[0].stride[kInput] != 1 || plan.along.rank() > 2 || plan.kept.rank() > 2 ||
        plan.kept.count() > INT32_MAX || plan.along.count() == 0)
      return false;
    const int64_t packs = plan.along[0].size * size_of(element) / kPackBytes;
    // Below this limit, the number of each lane's packs fits an int.
    constexpr int64_t kMostPacks = int64_t{1} << 35;
    return packs >= (is_ragged(plan) ? kFewestRaggedPacks : kFewestPacks) && packs < kMostPacks;
  }

  __attribute__((noinline)) Rows(const Plan& plan, int64_t state_bytes)
      : steps(plan.along[0]),
        runs(plan.along.rank() > 1 ? plan.along[1] : kUnitAxis),
        lines(plan.kept.rank() > 0 ? plan.kept[0] : kUnitAxis),
        sheets(plan.kept.rank() > 1 ? plan.kept[1] : kUnitAxis),
        slices(uint32_t(plan.kept.count())) {
    constexpr int kLineBits = 3;  // Eight lanes read a whole cache line.
    constexpr int64_t kLeastShare = 4, kMostBatchesUncut = 4;
    const Tuning& tuned = tuning();
    const int64_t bytes = size_of(plan.operands[kInput].dtype), batch = packs_in_a_batch(bytes);
    const int64_t run_packs = steps.size * bytes / kPackBytes, packs = run_packs * runs.size;

    const int64_t share = tuned.streamed_share * (state_bytes > 16 ? 2 : 1);

    // A ragged run's packs start on a sector. Each loose element before or after them needs a lane
    // of its own.
    if (is_ragged(plan)) head_mask = int(kSectorBytes / bytes) - 1;
    const int least_bits = ceil_log2(2 * (head_mask + 1));
    const int run_bits = max(ceil_log2(ceil_div(run_packs, batch)), least_bits);
    int bits = max(min(run_bits, kLineBits + 0), least_bits);
    // The team doubles while each thread keeps enough packs to pay for its merge. Fewer packs are
    // enough while the threads are too few to fill the card.
    for (; bits < block_bits(); ++bits) {
      const bool is_sparse = int64_t{slices} << bits < tuned.enough_blocks * tuned.block_threads;
      if (packs >> (bits + 1) < (is_sparse ? kLeastShare : share)) break;
    }
    teams.depth_bits = bits;
    lane_bits =
        clamp(bits + 1 - int(std::bit_width(uint64_t(runs.size))), min(run_bits, bits), bits);

    // Parts cost a memset and a merge, so rows are cut into at most one wave of blocks.
    const int64_t batches = (packs >> bits) / batch;
    const bool is_cut = bits == block_bits() && batches > kMostBatchesUncut;
    parts = Divisor(is_cut ? clamp(tuned.enough_blocks / slices, int64_t{1}, batches) : 1);
    squads = int(parts.value) << (bits - lane_bits);
    squads_in_a_run = Divisor(max(squads / runs.size, int64_t{1}));
    lines_in_a_sheet = Divisor(lines.size);
  }

  int64_t blocks() const { return teams.blocks_for(int64_t{slices} * parts.value); }

  __device__ __forceinline__ Offsets offsets_of(uint32_t slice) const {
    const uint32_t line = lines_in_a_sheet.divide_in_place(slice);
    return moved(moved({}, lines, line), sheets, slice);
  }

 private:
  // Whether some run starts or ends inside a pack.
  static bool is_ragged(const Plan& plan) {
    int64_t alignment_bits = plan.along[0].size;
    for (int i = 1; i < plan.along.rank(); ++i) alignment_bits |= plan.along[i].stride[kInput];
    for (int i = 0; i < plan.kept.rank(); ++i) alignment_bits |= plan.kept[i].stride[kInput];
    return alignment_bits * size_of(plan.operands[kInput].dtype) % kPackBytes != 0;
  }
};

}  // namespace dimwise::DIMWISE_TARGET
