// Chooses how the group engine cuts a call into panels and tasks. The choice depends on the call's
// layout alone, so the results do not depend on the number of threads.
//
// There are two methods. Wide rows are gathered group by group, which costs no more than reading
// them in order. Thin rows would waste most of each cache line that way, and the sort would take as
// long as the reduction. So if the groups are few enough, thin rows are read in order, and each
// chunk of steps keeps a table with the states of all groups. Lines whose steps are adjacent are
// first transposed into such rows.
#pragma once

#include <bit>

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

// The tiling for unsorted labels, with a table of states for each chunk of steps.
struct TableTiling {
  Panels panels;
  // The number of tables for each panel, or 0 if the steps should be sorted instead.
  int64_t chunks = 0;

  TableTiling(const Loops& loops, const Groups& groups, const Plan& plan)
      : panels(panels_of(plan, kInput, 0)) {
    if (!groups.labels.data || groups.count > groups.steps) return;
    const int64_t steps = groups.steps, slices = plan.kept.count();
    const int64_t lane_bytes = groups.count * loops.words * 8;
    if (lanes_of(panels) >= kVectorLanes) {
      if (panels.inner.size > kWidestTable || !suits_vectors(lanes_of(panels), lane_bytes, groups))
        return;
    } else if (slices >= kVectorLanes && suits_vectors(kVectorLanes, lane_bytes, groups)) {
      // Several vectors hide the wait for a state that the previous step has just written.
      panels = panels_of(
          plan, kInput,
          4 * kVectorLanes * lane_bytes <= kMostTableBytes / 8 ? 4 * kVectorLanes : kVectorLanes);
    } else if (slices >= kVectorLanes && steps <= kShortLine) {
      return;
    }
    // `room` is how many states a slice may have, given that no sort needs its indices. `worth`
    // keeps the cost of clearing and merging the tables small beside that of filling them.
    const int64_t room = (8 * steps + spare_bytes(plan)) / (8 * loops.words) / slices;
    const int64_t worth = max(steps / (groups.count * kStepsForAState), int64_t{2});
    chunks = std::min({room / groups.count, worth, ceil_div(kEnoughTasks, panels.count()),
                       ceil_div(steps * lanes_of(panels), kElementsPerThread)});
    // A single table is finished as soon as it is full, so it needs no room of its own.
    if (lanes_of(panels) >= kVectorLanes && panels.count() > 1) chunks = max(chunks, int64_t{1});
    chunks = int64_t(std::bit_floor(uint64_t(chunks)));
  }

 private:
  // Rows of more columns are whole cache lines, and long enough to be gathered at full speed.
  static constexpr int64_t kWidestTable = 64, kMostTableBytes = 2 << 20;
  // Lines this short stay in L2 while they are gathered, so sorting is better than single lanes.
  static constexpr int64_t kShortLine = 1 << 15;
  static constexpr int64_t kEnoughTasks = 64, kStepsForAState = 32;

  static bool suits_vectors(int64_t lanes, int64_t lane_bytes, const Groups& groups) {
    return round_up(lanes, kVectorLanes) * lane_bytes <= kMostTableBytes &&
           4 * groups.count <= groups.steps;
  }
};

}  // namespace dimwise::DIMWISE_TARGET::grouped
