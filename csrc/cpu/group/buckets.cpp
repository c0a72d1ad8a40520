// Sorts each chunk of steps into its buckets, by counting.
#include "cpu/group/buckets.h"

#include <atomic>
#include <numeric>

#include "cpu/memory/workspace.h"
#include "cpu/threads.h"

namespace dimwise::DIMWISE_TARGET::grouped {

Buckets::Buckets(const Groups& groups, int bits, Context& context)
    : bits_(bits),
      count_(ceil_div(groups.count, int64_t{1} << bits)),
      chunks_(ceil_div(groups.steps, kChunk)),
      entries_(static_cast<uint32_t*>(context.scratch(4 * (groups.steps + chunks_ * pitch())))),
      starts_(entries_ + groups.steps) {
  std::atomic<bool> has_invalid_label = false;
  parallel_for(context, chunks_, kChunk, [&](int64_t begin, int64_t end) {
    auto* const keys = static_cast<uint32_t*>(workspace(4 * kChunk));
    for (int64_t chunk = begin; chunk < end; ++chunk) {
      if (!sort_chunk(groups, chunk, keys)) has_invalid_label = true;
    }
  });
  if (has_invalid_label) throw LabelTooLarge{};
}

// A key is a label plus the size of a bucket, or 0. The second pass reads these copies, so labels
// that change meanwhile can take nothing out of bounds. Returns false if a label is too large.
bool Buckets::sort_chunk(const Groups& groups, int64_t chunk, uint32_t* keys) const {
  const int64_t first = chunk * kChunk, steps = min(kChunk, groups.steps - first);
  const int64_t limit = groups.count, size = int64_t{1} << bits_;
  const int bits = bits_;
  // The counts lie two places on, so that the scatter leaves each bucket's start in its own place.
  uint32_t *const starts = starts_ + chunk * pitch(), *const entries = entries_ + first;
  std::fill_n(starts, pitch(), 0);
  int64_t room[kMostRows];
  bool are_valid = true;
  for (int64_t done = 0; done < steps; done += kMostRows) {
    const int64_t count = min(kMostRows, steps - done);
    const int64_t* const labels = read_labels(groups, first + done, count, room);
    // The scatter writes in an order that the processor cannot predict.
    for (int64_t line = 0; line < 4 * count; line += kCacheLine) fetch(entries + done, line);
    for (int64_t i = 0; i < count; ++i) {
      const int64_t label = labels[i];
      auto key = uint32_t(label + size);
      if (uint64_t(label) >= uint64_t(limit)) [[unlikely]]
        key = 0, are_valid &= label < 0;
      keys[done + i] = key, ++starts[(key >> bits) + 2];
    }
  }
  std::partial_sum(starts, starts + count_ + 2, starts);
  for (int64_t i = 0; i < steps; ++i)
    entries[starts[(keys[i] >> bits) + 1]++] = uint32_t(i << kHalf | (keys[i] & (size - 1)));
  return are_valid;
}

}  // namespace dimwise::DIMWISE_TARGET::grouped
