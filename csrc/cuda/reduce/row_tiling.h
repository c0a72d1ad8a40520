// Shares dense rows out among threads, from their shape and strides alone.
//
// A slice is one or more runs of adjacent elements. A run is cut into 16-byte packs, and a squad of
// adjacent threads takes a batch of them at a time, each thread every `lanes`-th pack:
//
//   many rows        a team is one squad, of 2 threads for short rows and a warp for long ones
//   fewer rows       the team grows to a block
//   a few rows       each is cut into parts, whose blocks take its batches in turn
//   several runs     a team is several squads, which take the runs in turn
#pragma once

#include "cuda/memory/transfer.h"

namespace dimwise::DIMWISE_TARGET {

// The packs that a thread asks for before it waits: 32 elements, or as many as fill 32 registers.
constexpr int packs_in_a_batch(int64_t element_bytes) { return element_bytes == 2 ? 4 : 8; }

struct Rows {
  Axis steps, runs, lines, sheets;  // the last two number the slices
  uint32_t slices;
  Teams teams;
  int head_mask = 0;  // A run's packs start at a multiple of this plus 1 in the tensor.
  int lane_bits = 0;  // of a squad
  int squads = 1;     // of a slice, in all of its parts
  Divisor parts, squads_in_a_run, lines_in_a_sheet;

  static bool can_stream(const Plan& plan, DType element) {
    // Shorter runs do better with one thread each, or are mostly the loose elements at their ends.
    constexpr int64_t kFewestPacks = 8, kFewestRaggedPacks = 128;
    if (reads_states(plan) || !is_native(plan.operands[kInput], element) ||
        plan.along[0].stride[kInput] != 1 || plan.along.rank() > 2 || plan.kept.rank() > 2 ||
        plan.kept.count() > INT32_MAX || plan.along.count() == 0)
      return false;
    const int64_t packs = plan.along[0].size * size_of(element) / kPackBytes;
    // A run this long has a squad of a warp or more, and each lane's packs can be counted in an
    // int.
    constexpr int64_t kMostPacks = int64_t{1} << 35;
    return packs >= (is_ragged(plan) ? kFewestRaggedPacks : kFewestPacks) && packs < kMostPacks;
  }

  __attribute__((noinline)) Rows(const Plan& plan, int64_t state_bytes)
      : steps(plan.along[0]),
        runs(plan.along.rank() > 1 ? plan.along[1] : kUnitAxis),
        lines(plan.kept.rank() > 0 ? plan.kept[0] : kUnitAxis),
        sheets(plan.kept.rank() > 1 ? plan.kept[1] : kUnitAxis),
        slices(uint32_t(plan.kept.count())) {
    constexpr int kLineBits = 3;  // Eight lanes read a whole line of cache.
    constexpr int64_t kLeastShare = 4, kMostBatchesUncut = 4;
    const Tuning& tuned = tuning();
    const int64_t bytes = size_of(plan.operands[kInput].dtype), batch = packs_in_a_batch(bytes);
    const int64_t run_packs = steps.size * bytes / kPackBytes, packs = run_packs * runs.size;

    const int64_t share = tuned.streamed_share * (state_bytes > 16 ? 2 : 1);

    // A ragged run's packs start on a sector, and each loose element around them needs a lane.
    if (is_ragged(plan)) head_mask = int(kSectorBytes / bytes) - 1;
    const int least_bits = log2_above(2 * (head_mask + 1));
    const int run_bits = max(log2_above(ceil_div(run_packs, batch)), least_bits);
    int bits = max(min(run_bits, kLineBits + 0), least_bits);
    for (; bits < block_bits(); ++bits) {
      const bool is_sparse = int64_t{slices} << bits < tuned.enough_blocks * tuned.block_threads;
      if (packs >> (bits + 1) < (is_sparse ? kLeastShare : share)) break;
    }
    teams.depth_bits = bits;
    lane_bits =
        clamp(bits + 1 - int(std::bit_width(uint64_t(runs.size))), min(run_bits, bits), bits);

    // Parts cost a memset and a merge, so they make one wave of blocks at most.
    const int64_t batches = (packs >> bits) / batch;
    const bool is_cut = bits == block_bits() && batches > kMostBatchesUncut;
    parts = Divisor(is_cut ? clamp(tuned.enough_blocks / slices, int64_t{1}, batches) : 1);
    squads = int(parts.value) << (bits - lane_bits);
    squads_in_a_run = Divisor(max(squads / runs.size, int64_t{1}));
    lines_in_a_sheet = Divisor(lines.size);
  }

  int64_t blocks() const { return teams.blocks_for(int64_t{slices} * parts.value); }

  __device__ __forceinline__ Offsets offsets_of(uint32_t slice) const {
    const uint32_t line = lines_in_a_sheet.take_from(slice);
    return moved(moved({}, lines, line), sheets, slice);
  }

 private:
  // Whether some run starts or ends inside a pack.
  static bool is_ragged(const Plan& plan) {
    int64_t spoilers = plan.along[0].size;
    for (int i = 1; i < plan.along.rank(); ++i) spoilers |= plan.along[i].stride[kInput];
    for (int i = 0; i < plan.kept.rank(); ++i) spoilers |= plan.kept[i].stride[kInput];
    return spoilers * size_of(plan.operands[kInput].dtype) % kPackBytes != 0;
  }
};

}  // namespace dimwise::DIMWISE_TARGET
