// Sorts steps by their labels, and finds where each group starts. It also checks the labels.
//
// This is a stable radix sort from the lowest digit up. A step's key is its label plus one, or 0 if
// it is in no group. Each warp owns a chunk of the steps, and a pass takes three launches: the
// warps count their digits, a block for each digit sums the counts of earlier chunks, and the warps
// move their steps. Between passes, one word holds a step and the digits that are still to come.
#pragma once

#include "cuda/group/tiling.h"

namespace dimwise::DIMWISE_TARGET::segmented {

struct AddsCounts {
  __device__ __forceinline__ void merge(int64_t& count, int64_t later) const { count += later; }
};

// Calls f(i, sum of the counts before i, count i) for each i below `size`. The whole team must call
// this function, and each of its threads gets the total.
template <class F>
__device__ __forceinline__ int64_t for_running_counts(const int64_t* counts, int size,
                                                      const Teams& teams, const F& f) {
  const int share = (size + teams.depth() - 1) >> teams.depth_bits;
  const int first = teams.along() * share, end = min(first + share, size);
  int64_t own = 0, total = 0;
  for (int i = first; i < end; ++i) own += counts[i];
  int64_t before = scan_team(AddsCounts{}, own, total, teams).before;
  for (int i = first; i < end; ++i) {
    const int64_t count = counts[i];
    f(i, before, count);
    before += count;
  }
  return total;
}

struct SortJob {
  // Each warp writes to a place for each digit. With more digits, those places would leave the L2
  // cache before their sectors are full.
  static constexpr int kMostDigitBits = 8;
  static constexpr int kBatch = 8;

  Operand labels;
  int64_t steps, count;
  int step_bits, digit_bits, chunks;
  int64_t chunk_length;
  Teams whole_block;
  int64_t* counts = nullptr;  // indexed by digit, and then by chunk
  int64_t* totals = nullptr;  // for each digit
  int64_t* offsets = nullptr;
  // A pass reads the labels if it has no `from`. The last pass writes bare steps, and to `ends`
  // where each value of its digit ends. `shift` is the number of bits below the digit.
  const int64_t* from = nullptr;
  int64_t *to = nullptr, *ends = nullptr;
  int shift = 0;
  bool moves = false;

  __device__ __forceinline__ int64_t key_of(int64_t label) const {
    return clamp(label, int64_t{-1}, count - 1) + 1;
  }
};

template <class Job>
DIMWISE_KERNEL(kResidentBlocks)
rank_digits(const __grid_constant__ Job job) {
  const Teams warps{0, 5};
  const int chunk = int(warps.index_in_grid()), lane = warps.along(), digits = 1 << job.digit_bits;
  if (chunk >= job.chunks) return;
  // For each digit, the position of the chunk's next step. Counting starts them all from 0.
  int64_t* const next = &in_shared<int64_t>(0) + warps.index_in_block() * digits;
  const auto own_count = [&](int digit) -> int64_t& {
    return job.counts[int64_t{digit} * job.chunks + chunk];
  };
  for (int digit = lane; digit < digits; digit += kWarp)
    next[digit] = job.moves ? own_count(digit) : 0;
  sync_warp();
  if (job.moves) {
    for_running_counts(job.totals, digits, warps, [&](int digit, int64_t before, int64_t total) {
      next[digit] += before;
      if (job.ends && chunk == 0 && digit <= job.count >> job.shift)
        job.ends[digit] = before + total;
    });
    sync_warp();
  }

  const int64_t begin = chunk * job.chunk_length, end = min(begin + job.chunk_length, job.steps);
  bool is_bad = false;
  DIMWISE_NO_UNROLL
  for (int64_t first = begin; first < end; first += Job::kBatch * kWarp) {
    int64_t loaded[Job::kBatch];
    DIMWISE_UNROLL
    for (int k = 0; k < Job::kBatch; ++k) {
      const int64_t position = min(first + k * kWarp + lane, end - 1);
      loaded[k] = job.from ? job.from[position] : label_at(job.labels, position);
    }
    DIMWISE_UNROLL
    for (int k = 0; k < Job::kBatch; ++k) {
      if (first + k * kWarp >= end) break;
      const int64_t position = first + k * kWarp + lane;
      is_bad |= !job.from && loaded[k] >= job.count;
      const uint64_t key = job.from ? uint64_t(loaded[k]) >> job.step_bits : job.key_of(loaded[k]);
      const int64_t step = job.from ? loaded[k] & ((int64_t{1} << job.step_bits) - 1) : position;
      const int digit = int(key) & (digits - 1);
      const uint32_t peers = lanes_with_same(digit, job.digit_bits, position < end);
      const int rank = count_bits(peers & ((1u << lane) - 1));
      const int64_t target = next[digit] + rank;
      sync_warp();
      if (position < end && rank == 0) next[digit] = target + count_bits(peers);
      sync_warp();
      // Only labels that change during the sort could take a target out of bounds.
      if (job.moves && position < end && target < job.steps)
        job.to[target] = int64_t(key >> job.digit_bits << job.step_bits) | step;
    }
  }
  if (is_bad) refuse_label();
  for (int digit = lane; !job.moves && digit < digits; digit += kWarp)
    own_count(digit) = next[digit];
}

template <class Job>
DIMWISE_KERNEL(kResidentBlocks)
sum_earlier_chunks(const __grid_constant__ Job job) {
  int64_t* const counts = job.counts + int64_t{blockIdx.x} * job.chunks;
  const int64_t total =
      for_running_counts(counts, job.chunks, job.whole_block,
                         [&](int chunk, int64_t before, int64_t) { counts[chunk] = before; });
  if (threadIdx.x == 0) job.totals[blockIdx.x] = total;
}

// Group g starts after the last step whose key is at most g. A thread finds that by bisection,
// among the steps that have the same highest digit as g.
template <class Job>
DIMWISE_KERNEL(kResidentBlocks)
find_offsets(const __grid_constant__ Job job) {
  DIMWISE_PATH("sort labels of several digits");
  const int64_t group = int64_t{blockIdx.x} * blockDim.x + threadIdx.x, digit = group >> job.shift;
  if (group > job.count) return;
  int64_t low = digit > 0 ? job.ends[digit - 1] : 0;
  DIMWISE_NO_UNROLL
  for (int64_t high = job.ends[digit]; low < high;) {
    const int64_t middle = (low + high) / 2,
                  step = clamp(job.to[middle], int64_t{0}, job.steps - 1);
    job.key_of(label_at(job.labels, step)) <= group ? low = middle + 1 : high = middle;
  }
  job.offsets[group] = low;
}

// These are templates only so that a family that does not call them compiles none of their kernels.

template <class Job = SortJob>
void sort_labels(const Operand& labels, int64_t steps, int64_t count, int64_t* offsets,
                 int64_t* order, Context& context) {
  const int key_bits = max(ceil_log2(count + 1), 1);
  const int passes = int(ceil_div(key_bits, Job::kMostDigitBits));
  const int digit_bits = int(ceil_div(key_bits, passes)), digits = 1 << digit_bits;
  const Teams warps{0, 5}, whole_block{0, block_bits()};
  const int64_t most_chunks = tuning().enough_blocks * tuning().block_threads / kWarp;
  const int64_t length = round_up(ceil_div(steps + 1, most_chunks), Job::kBatch * kWarp);
  const int chunks = int(max(ceil_div(steps, length), int64_t{1}));
  Job job{labels, steps, count, ceil_log2(steps), digit_bits, chunks, length, whole_block};

  const auto words = [&](int64_t size) {
    return static_cast<int64_t*>(context.scratch(max(size, int64_t{1}) * sizeof(int64_t)));
  };
  job.counts = words(int64_t{chunks + 2} * digits), job.totals = job.counts + chunks * digits;
  job.offsets = offsets;
  int64_t* const spare = passes > 1 ? words(steps) : nullptr;
  const auto rank = [&](bool moves) {
    job.moves = moves;
    launch(rank_digits<Job>, warps.blocks_for(chunks),
           int(tuning().block_threads / kWarp * digits * sizeof(int64_t)), job, context.stream());
  };
  for (int pass = 0; pass < passes; ++pass) {
    job.from = job.to, job.to = (passes - pass) % 2 ? order : spare, job.shift = pass * digit_bits;
    // If a key is one digit, the ends of its values are the offsets.
    if (pass + 1 == passes) job.ends = passes == 1 ? offsets : job.totals + digits;
    rank(false);
    launch(sum_earlier_chunks<Job>, digits, exchanged_states(whole_block) * int{sizeof(int64_t)},
           job, context.stream());
    rank(true);
  }
  if (passes > 1)
    launch(find_offsets<Job>, Teams{}.blocks_for(count + 1), 0, job, context.stream());
}

template <class Job>
DIMWISE_KERNEL(kResidentBlocks)
check_sorted(const __grid_constant__ Job job) {
  check_offsets(job.offsets, job.count, job.steps);
  const int64_t threads = int64_t{gridDim.x} * blockDim.x;
  bool is_bad = false;
  for (int64_t i = Teams{}.index_in_grid(); job.order && i < job.steps; i += threads)
    is_bad |= uint64_t(job.order[i]) >= uint64_t(job.steps);
  if (is_bad) refuse_order();
}

// Checks `offsets`, and `order` if it is not null, for a kernel that does not do so itself.
template <class Job>
void check_groups(const Job& job, Context& context) {
  const int64_t blocks = Teams{}.blocks_for(max(job.count + 1, job.order ? job.steps : 0));
  launch(check_sorted<Job>, min(blocks, tuning().row_blocks), 0, job, context.stream());
}

}  // namespace dimwise::DIMWISE_TARGET::segmented
