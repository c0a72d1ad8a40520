// How the group engine cuts up a call, from its shape alone.
//
// Wide rows are gathered group by group, which costs no more than reading them in order. Thin ones
// would waste most of each cache line that way, so where their labels allow it they are read in
// order, and each chunk of steps keeps a table with the states of all groups.
#pragma once

#include <bit>

#include "cpu/group/loops.h"
#include "cpu/panels.h"

namespace dimwise::DIMWISE_TARGET::grouped {

inline constexpr int64_t kVectorLanes = 8;

// The columns of `slot`, in strips. If they are too few, `wanted` lanes are made up from rows.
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

// What the states of pieces, or tables, may take of memory, besides an index for each step.
inline int64_t spare_bytes(const Plan& plan) {
  return (1 << 19) + plan.kept.count() * plan.length * size_of(plan.operands[kInput].dtype) / 64;
}

// For steps that are sorted by group.
struct SortedTiling {
  Panels panels;
  int64_t length, parts;  // as for Groups::part()

  SortedTiling(const Loops& loops, const Groups& groups, const Plan& plan)
      : panels(panels_of(plan, kInput, kWideColumns)) {
    constexpr int64_t kEnoughTasks = 128;
    const int64_t lanes = lanes_of(panels), bytes = panels.count() * lanes * loops.words * 8;
    const int64_t most = min(ceil_div(kEnoughTasks, panels.count()), spare_bytes(plan) / bytes);
    length = max(kElementsPerThread / lanes, ceil_div(groups.work(), max(most, int64_t{1})));
    parts = ceil_div(groups.work(), length);
  }
};

// For labels alone.
struct TableTiling {
  Panels panels;
  int64_t chunks = 0;  // or 0, if the steps had better be sorted

  TableTiling(const Loops& loops, const Groups& groups, const Plan& plan)
      : panels(panels_of(plan, kInput, 0)) {
    // Lines this short stay in L2 while they are gathered, several to a vector.
    constexpr int64_t kShortLine = 1 << 15;
    constexpr int64_t kEnoughTasks = 64, kStepsForAState = 32;
    const int64_t steps = groups.steps, slices = plan.kept.count();
    if (!groups.labels.data || lanes_of(panels) >= kVectorLanes || groups.count > steps ||
        (slices >= kVectorLanes && steps <= kShortLine)) {
      return;
    }
    const int64_t room = (8 * steps + spare_bytes(plan)) / (8 * loops.words) / slices;
    const int64_t worth = max(steps / (groups.count * kStepsForAState), int64_t{2});
    chunks = std::min({room / groups.count, worth, ceil_div(kEnoughTasks, panels.count()),
                       ceil_div(steps * lanes_of(panels), kElementsPerThread)});
    chunks = int64_t(std::bit_floor(uint64_t(chunks)));
  }
};

}  // namespace dimwise::DIMWISE_TARGET::grouped
