// How a reduction's slices are turned into columns:
//   wide columns    are walked where they lie;
//   long rows       (and a few narrow columns) are folded into vector-wide columns, which are
//                   merged at the end;
//   short rows      are transposed, a panel of them at a time.
// With too few panels to share out, each is cut into parts whose states are merged in order.
#pragma once

#include "cpu/panels.h"
#include "cpu/reduce_tiles.h"
#include "cpu/stage.h"

namespace dimwise::DIMWISE_TARGET {

inline constexpr int64_t kStagedLanes = 1024;  // in a panel that needs staging, at most
inline constexpr int64_t kShortestFoldedRow = 128;
inline constexpr int64_t kFoldedPanelLanes = 64;
inline constexpr int64_t kColumnRun = 8;  // rows read at once; more would evict one another from L1
inline constexpr int64_t kRunBytes = 4096;  // this run and the next leave L1 room to spare
inline constexpr int64_t kEnoughTasks = 64;
inline constexpr int64_t kSmallestPart = 1 << 16;

// Memory is fastest a whole row at a time, so a panel is as wide as its states can be in L2.
inline constexpr int64_t kMostLanes = 4096;
constexpr int64_t most_lanes(int64_t state_bytes) {
  return state_bytes <= 32 ? kMostLanes : state_bytes <= 64 ? kMostLanes / 2 : kStagedLanes;
}

struct ReduceTiling {
  Panels panels;
  Axes lines;  // the reduced axes other than the steps
  bool folded = false;
  int64_t length;  // elements in a slice
  int64_t run;     // steps absorbed at a time
  int64_t parts;

  ReduceTiling(const Plan& plan, const TileReducer& reducer, Context& context)
      : panels(plan), lines(plan.along), length(plan.along.count()) {
    const int64_t state_bytes = reducer.state_bytes, width = reducer.width;
    panels.steps = lines.take(0);
    const Axis columns = panels.rest.take(panels.rest.faster_than(panels.steps, kInput));
    const bool wide = columns.size >= kWideColumns;
    if (!wide) prefer_long_steps(columns.size);
    const int64_t row = panels.steps.size * columns.size;

    if (wide) {
      panels.inner = columns;
      const auto is_dense = [&](Slot slot) {
        return is_native(plan.operands[slot], reducer.element) && columns.stride[slot] == 1;
      };
      const bool direct = is_dense(kInput) && (!plan.has(kSecondInput) || is_dense(kSecondInput));
      panels.inner_block = min(columns.size, direct ? most_lanes(state_bytes) : kStagedLanes);
    } else if (row >= kShortestFoldedRow) {
      folded = true;
      panels.inner = columns;
      panels.inner_block = columns.size;
      panels.outer = panels.take_rows();
      panels.outer_block =
          clamp(width * kElementsPerThread / 8 / max(length * columns.size, int64_t{1}), int64_t{1},
                kFoldedPanelLanes / columns.size);
    } else {
      panels.outer = columns;
      panels.outer_block = columns.size;
      panels.inner = panels.take_rows();
      const int64_t rows = min(kStageElements / max(row, int64_t{1}), 1024 / columns.size);
      const int64_t least = max(width, int64_t{8});
      panels.inner_block = max(rows / least * least, least);
    }

    const int64_t lanes = folded ? max(width, int64_t{8}) * columns.size : panel_lanes();
    const int64_t tile = min(kStageElements, kRunBytes / size_of(plan.operands[kInput].dtype));
    run = clamp(tile / lanes / kColumnRun * kColumnRun, kColumnRun, int64_t{kLongestRun});
    if (wide && plan.has(kSecondInput)) run /= 2;  // the weights' rows count too

    // A part is long enough for its states to weigh under 2% of the elements that they stand for.
    const int64_t shortest =
        max(kSmallestPart / panel_lanes(), 64 * state_bytes / size_of(plan.operands[kInput].dtype));
    parts = clamp(length / shortest, int64_t{1}, ceil_div(kEnoughTasks, panels.count()));
    if (wide) {
      panels.inner_block =
          strip_width(columns.size, panels.rest.count() * parts, panels.inner_block, context);
    }
  }

  int64_t panel_lanes() const {
    return min(panels.outer_block, panels.outer.size) * min(panels.inner_block, panels.inner.size);
  }

  int64_t part_begin(int64_t part) const {
    return part == parts ? length : length / parts / 64 * 64 * part;
  }

 private:
  // A few short rows of a few elements make a box too small to be worth setting up.
  void prefer_long_steps(int64_t columns) {
    if (panels.steps.size * columns * panels.rest.count() >= 32) return;
    for (int i = 0; i < lines.rank(); ++i) {
      if (lines[i].size <= panels.steps.size) continue;
      const Axis shorter = panels.steps;
      panels.steps = lines[i];
      lines[i] = shorter;
    }
  }
};

}  // namespace dimwise::DIMWISE_TARGET
