// Ranks each step's element in a short window. A thread takes one result, and compares its key with
// each of the window's. Adjacent threads read adjacent elements, which L1 then keeps for them.
#pragma once

#include "cuda/select/short_windows.h"

namespace dimwise::DIMWISE_TARGET::selection {

// Beyond this, a pass over a tile for each bit of the keys takes fewer instructions.
inline constexpr int64_t kLongestCompared = 128;

template <class Key>
struct ComparingJob : WindowJob<Key> {
  RankRule rule;
};

template <class Key>
DIMWISE_KERNEL(4)
compare_with_window(const __grid_constant__ ComparingJob<Key> job) {
  DIMWISE_PATH("ranks by comparison");
  constexpr int kBatch = 8;
  const auto [slice, step] =
      job.item(int64_t{blockIdx.x} * blockDim.x + threadIdx.x, job.groups.steps);
  if (slice >= job.slices) return;
  const Offsets line = job.offsets_of(slice);
  const Key own = job.key_at(line, step);
  const int size = int(job.end_of(step) - job.begin_of(step));
  int below = 0, through = 0, highest = 0;
  DIMWISE_NO_UNROLL
  for (int first = 0; first < size; first += kBatch) {
    Key words[kBatch];
    job.load({line[kInput], job.begin_of(step), size}, first, 1, words);
    DIMWISE_UNROLL
    for (int k = 0; k < kBatch; ++k) {
      const Key key = job.key(words[k]);
      if (first + k < size)
        below += key < own, through += key <= own, highest += key == job.kHighest;
    }
  }
  job.write_rank(job.rule, line, step, own, below, through, size, highest, true);
}

template <class Key>
void rank_short(const ComparingJob<Key>& job, Context& context) {
  const int64_t threads = tuning().block_threads;
  launch(compare_with_window<Key>,
         {ceil_div(job.slices * job.groups.steps, threads), int(threads), 0}, job,
         context.stream());
}

}  // namespace dimwise::DIMWISE_TARGET::selection
