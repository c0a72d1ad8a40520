// Chooses how the group engine cuts a call into panels and tasks. The choice depends on the call's
// layout alone, so the results do not depend on the number of threads.
//
// There are two methods. Wide rows are gathered group by group, which costs no more than reading
// them in order. Thin rows would waste most of each cache line that way, and the sort would take as
// long as the reduction. So if the groups are few enough, thin rows are read in order, and each
// chunk of steps keeps a table with the states of all groups. Lines whose steps are adjacent are
// first transposed into such rows. If the groups are too many for that, the steps are sorted just
// enough that a table is needed for only a few groups at a time. See buckets.h.
#pragma once

#include <bit>

#include "cpu/group/buckets.h"
#include "cpu/group/loops.h"
#include "cpu/panels.h"

namespace dimwise::DIMWISE_TARGET::grouped {

inline constexpr int64_t kVectorLanes = 8;

// Returns panels that are strips of the columns of `slot`. If the columns cannot fill a vector,
// lines from another axis are put beside them, to make about `wanted` lanes.
inline Panels panels_of(const Plan& plan, Slot slot, int64_t wanted) {
  Panels panels(plan);
  panels.inner = panels.rest.take(panels.rest.faster_than(plan.along[0], slot));
  const int64_t columns = panels.inner.size, strips = ceil_div(columns, kMostLanes);
  panels.inner_block = min(columns, round_up(ceil_div(columns, strips), kStripUnit));
  if (columns < kVectorLanes && wanted > columns && plan.kept.count() >= kVectorLanes) {
    panels.outer = panels.take_rows();
    panels.outer_block = min(panels.outer.size, round_up(wanted / columns, kVectorLanes));
  }
  return panels;
}

inline int64_t lanes_of(const Panels& panels) { return panels.inner_block * panels.outer_block; }

inline int64_t rows_in_a_tile(int64_t lanes, int64_t elements = kTileElements) {
  return clamp(elements / lanes, int64_t{1}, kMostRows);
}

// The scratch memory that the states of pieces, or the tables, may take: 512 KiB and 1/64 of the
// input. The 8 bytes a step that a sort's indices take come on top of this.
inline int64_t spare_bytes(const Plan& plan) {
  return (1 << 19) + plan.kept.count() * plan.length * size_of(plan.operands[kInput].dtype) / 64;
}

// The tiling for steps that are sorted by group.
struct SortedTiling {
  Panels panels;
  int64_t length, parts;  // The work in a part, and the number of parts. See Groups::part().

  SortedTiling(const Loops& loops, const Groups& groups, const Plan& plan)
      : panels(panels_of(plan, kInput, kWideColumns)) {
    constexpr int64_t kEnoughTasks = 128;
    const int64_t lanes = lanes_of(panels), bytes = panels.count() * lanes * loops.words * 8;
    const int64_t most = min(ceil_div(kEnoughTasks, panels.count()), spare_bytes(plan) / bytes);
    length = max(kElementsPerThread / lanes, ceil_div(groups.work(), max(most, int64_t{1})));
    parts = ceil_div(groups.work(), length);
  }
};

// The tiling for unsorted labels, with a table of states for each chunk of steps or for each
// bucket. If it has neither, the steps should be sorted instead.
struct TableTiling {
  Panels panels;
  int64_t chunks = 0;   // The number of tables for each panel.
  int bucket_bits = 0;  // A bucket has 2 to this power of groups.

  TableTiling(const Loops& loops, const Groups& groups, const Plan& plan)
      : panels(panels_of(plan, kInput, 0)) {
    if (!groups.labels.data || panels.inner.size > kWidestTable) return;
    const int64_t slices = plan.kept.count(), lane_bytes = groups.count * loops.words * 8;
    if (lanes_of(panels) >= kVectorLanes) {
      if (suits_vectors(lanes_of(panels), lane_bytes, groups)) choose_chunks(loops, groups, plan);
    } else if (slices >= kVectorLanes && suits_vectors(kVectorLanes, lane_bytes, groups)) {
      // Several vectors hide the wait for a state that the previous step has just written.
      panels = panels_of(
          plan, kInput,
          4 * kVectorLanes * lane_bytes <= kMostTableBytes / 8 ? 4 * kVectorLanes : kVectorLanes);
      choose_chunks(loops, groups, plan);
    } else if (slices >= kVectorLanes && groups.steps <= kShortLine) {
      return;
    } else {
      pads_ = lanes_of(panels) >= kLeastToPad && suits_vectors(kVectorLanes, lane_bytes, groups);
      choose_chunks(loops, groups, plan);
      if (pads_ && chunks == 0) pads_ = false, choose_chunks(loops, groups, plan);
      // Even a table far beyond L2 is faster than buckets, but it takes two to keep two cores busy.
      if (chunks * panels.count() < 2 && !pads_) choose_buckets(loops, groups);
    }
  }

  // How many lanes share a state in a table.
  int64_t width_for(int64_t lanes) const {
    return pads_ || lanes >= kVectorLanes ? kVectorLanes : 1;
  }
  int64_t group_words(const Loops& loops) const {
    return round_up(lanes_of(panels), width_for(lanes_of(panels))) * loops.words;
  }

 private:
  // Rows of more columns are whole cache lines, and long enough to be gathered at full speed.
  static constexpr int64_t kWidestTable = 64, kMostTableBytes = 2 << 20;
  static constexpr int64_t kLeastToPad = 3;  // Fewer lanes are faster one by one.
  // Lines this short stay in L2 while they are gathered, so sorting is better than single lanes.
  static constexpr int64_t kShortLine = 1 << 15;

  static bool suits_vectors(int64_t lanes, int64_t lane_bytes, const Groups& groups) {
    return round_up(lanes, kVectorLanes) * lane_bytes <= kMostTableBytes &&
           4 * groups.count <= groups.steps;
  }

  void choose_chunks(const Loops& loops, const Groups& groups, const Plan& plan) {
    constexpr int64_t kEnoughTasks = 64, kStepsForAState = 128;
    const int64_t steps = groups.steps, lanes = lanes_of(panels);
    if (groups.count > steps) return;
    // `room` is how many states a slice may have, given that no sort needs its indices. `worth`
    // keeps the cost of clearing and merging the tables small beside that of filling them.
    const int64_t slices = pads_ ? panels.count() * kVectorLanes : plan.kept.count();
    const int64_t room = (8 * steps + spare_bytes(plan)) / (8 * loops.words) / slices;
    const int64_t worth = max(steps / (groups.count * kStepsForAState), int64_t{2});
    chunks = std::min({room / groups.count, worth, ceil_div(kEnoughTasks, panels.count()),
                       ceil_div(steps * lanes, kElementsPerThread)});
    // A single table is finished as soon as it is full, so it needs no room of its own.
    if (lanes >= kVectorLanes && panels.count() > 1) chunks = max(chunks, int64_t{1});
    chunks = int64_t(std::bit_floor(uint64_t(chunks)));
  }

  void choose_buckets(const Loops& loops, const Groups& groups) {
    // With more buckets, a chunk would have too few steps of each. A step with more words of state
    // is added faster once it is sorted.
    constexpr int64_t kBucketBytes = 512 << 10, kMostBuckets = 1024, kMostGroupWords = 16;
    const int64_t words = group_words(loops);
    const auto bits_of = [](int64_t x) { return int(std::bit_width(uint64_t(x))); };
    const int bits =
        max(bits_of(kBucketBytes / (8 * words)) - 1, bits_of(groups.count / kMostBuckets));
    if (words <= kMostGroupWords && bits <= Buckets::kHalf && groups.count > int64_t{1} << bits)
      bucket_bits = bits, chunks = 0;
  }

  bool pads_ = false;  // Whether rows of a few lanes are read as one vector, with lanes to spare.
};

}  // namespace dimwise::DIMWISE_TARGET::grouped
