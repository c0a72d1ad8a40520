// Sorts the steps of a call by the high bits of their labels, for groups that are too many for one
// table of states in the cache. A bucket is then a range of groups whose table does fit.
//
// Each chunk of steps is sorted by itself, while it is in the cache. So the labels are read from
// memory once, and a step takes 4 bytes: its place in its chunk, and the low bits of its label.
#pragma once

#include <span>

#include "core/context.h"
#include "cpu/group/rows.h"

namespace dimwise::DIMWISE_TARGET::grouped {

class Buckets {
 public:
  static constexpr int kHalf = 16;            // The bits of either half of an entry.
  static constexpr int64_t kChunk = 1 << 14;  // Its labels, keys and entries fit L2.

  // A bucket has 2^bits groups. It throws LabelTooLarge.
  Buckets(const Groups& groups, int bits, Context& context);

  int64_t count() const { return count_; }
  int64_t chunks() const { return chunks_; }
  // The entries of a bucket that one chunk has, in the order of their steps.
  std::span<const uint32_t> entries(int64_t bucket, int64_t chunk) const {
    const uint32_t* const starts = starts_ + chunk * pitch() + bucket + 1;
    return {entries_ + chunk * kChunk + starts[0], starts[1] - starts[0]};
  }
  static int64_t step_of(uint32_t entry, int64_t chunk) {
    return chunk * kChunk + (entry >> kHalf);
  }
  static int64_t label_of(uint32_t entry) { return uint16_t(entry); }

 private:
  // Before the buckets, a chunk has the steps that are in no group.
  int64_t pitch() const { return round_up(count_ + 3, kCacheLine / 4); }
  bool sort_chunk(const Groups& groups, int64_t chunk, uint32_t* keys) const;

  int bits_;
  int64_t count_, chunks_;
  uint32_t *entries_, *starts_;
};

}  // namespace dimwise::DIMWISE_TARGET::grouped
