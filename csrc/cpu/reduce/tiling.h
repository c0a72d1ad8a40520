// How a reduction's slices are turned into columns:
//   wide columns    are walked where they lie;
//   long rows       (and a few narrow columns) are folded into vector-wide columns, which are
//                   merged at the end;
//   short rows      are transposed, a panel of them at a time;
//   bundles         (short rows, many to a slice) are gathered end to end, and then folded.
// With too few panels to share out, each is cut into parts whose states are merged in order.
#pragma once

#include "cpu/panels.h"
#include "cpu/reduce/tile.h"
#include "cpu/memory/stage.h"

namespace dimwise::DIMWISE_TARGET {

inline constexpr int64_t kStagedLanes = 1024;  // in a panel that needs staging, at most
inline constexpr int64_t kFoldedPanelLanes = 64;
inline constexpr int64_t kShortRowsBytes = 16 << 10;  // in a panel, which is transposed whole
inline constexpr int64_t kEnoughTasks = 64;
inline constexpr int64_t kSmallestPart = 1 << 16;

// Memory is fastest a whole row at a time, so a panel is as wide as its states can be in L2.
inline constexpr int64_t kMostLanes = 4096;
constexpr int64_t most_lanes(int64_t state_bytes) {
  return state_bytes <= 32 ? kMostLanes : state_bytes <= 64 ? kMostLanes / 2 : kStagedLanes;
}

// Folding pays once a row is about as large as the vector of states that it has to merge.
inline int64_t shortest_folded_row(const TileReducer& reducer) {
  return clamp(int64_t{reducer.state_bytes} * reducer.width / 2,
               max(int64_t{32}, int64_t{2} * reducer.width), int64_t{128});
}

struct ReduceTiling {
  Panels panels;
  Axes lines;               // the reduced axes other than the steps
  Axis bundle = kUnitAxis;  // what each step stands for
  bool folded = false;
  int64_t width;
  int64_t length;   // steps in a slice
  int64_t run = 0;  // steps absorbed at a time
  int64_t parts;
  bool is_small;  // so there is nothing to fetch ahead

  ReduceTiling(const Plan& plan, const TileReducer& reducer, Context& context)
      : panels(plan),
        lines(plan.along),
        width(reducer.width),
        length(plan.along.count()),
        is_small(length * plan.kept.count() <= kStageElements) {
    panels.steps = lines.take(0);
    const Axis columns = panels.rest.take(panels.rest.faster_than(panels.steps, kInput));
    const bool wide = columns.size >= kWideColumns;
    if (!wide) prefer_long_steps(columns.size, reducer);
    const int64_t row = panels.steps.size * bundle.size * columns.size;
    if (wide) {
      walk_in_place(plan, reducer, columns);
    } else if (row >= shortest_folded_row(reducer)) {
      fold(plan, columns);
    } else {
      transpose(reducer, columns, row);
    }

    // A part is long enough for its states to weigh under 2% of the elements that they stand for.
    const int64_t shortest = max(kSmallestPart * max(width / 16, int64_t{1}) / panel_lanes(),
                                 64 * reducer.state_bytes / input_bytes(plan));
    parts =
        clamp(length * bundle.size / shortest, int64_t{1}, ceil_div(kEnoughTasks, panels.count()));
    if (wide) {
      panels.inner_block =
          strip_width(columns.size, panels.rest.count() * parts, panels.inner_block, context);
    }
  }

  int64_t panel_lanes() const {
    return min(panels.outer_block, panels.outer.size) * min(panels.inner_block, panels.inner.size);
  }

  // Whether lanes that do not fill a vector share one with those before, which is faster than
  // taking them one by one. Strips are cut at multiples of 64, so this does not depend on the
  // threads.
  bool overlaps(int64_t lanes) const { return !folded && lanes % 64 > width; }
  int64_t states_for(int64_t lanes) const {
    return overlaps(lanes) ? round_up(lanes, width) : lanes;
  }

  int64_t part_begin(int64_t part) const {
    return part == parts ? length : length / parts / 64 * 64 * part;
  }

 private:
  static int64_t input_bytes(const Plan& plan) { return size_of(plan.operands[kInput].dtype); }

  static int64_t run_for(const Plan& plan, int64_t lanes) {
    const int64_t elements = min(kStageElements, kBlockBytes / input_bytes(plan));
    return clamp(elements / lanes & -kColumnBlock, kColumnBlock, int64_t{kLongestBlock});
  }

  void walk_in_place(const Plan& plan, const TileReducer& reducer, const Axis& columns) {
    const auto is_dense = [&](Slot slot) {
      return is_native(plan.operands[slot], reducer.element) && columns.stride[slot] == 1;
    };
    const bool direct = is_dense(kInput) && (!plan.has(kSecondInput) || is_dense(kSecondInput));
    panels.inner = columns;
    panels.inner_block = min(columns.size, direct ? most_lanes(reducer.state_bytes) : kStagedLanes);
    run = run_for(plan, panel_lanes());
    // With no buffer to fit, a longer run spreads what it costs to take up a state.
    if (direct) {
      const int64_t rows = 4 * kBlockBytes / (panel_lanes() * input_bytes(plan));
      run = max(run, min(rows & -kColumnBlock, 4 * kColumnBlock));
    }
    if (plan.has(kSecondInput)) run /= 2;  // the weights' rows count too
    // A few steps more cost less than a run of their own, if the buffer has room for them.
    const int64_t most = size_of(reducer.element) <= 8 ? run + run / 2 : run;
    if (panels.steps.size <= min(most, int64_t{kLongestBlock})) run = max(run, panels.steps.size);
  }

  void fold(const Plan& plan, const Axis& columns) {
    folded = true;
    panels.inner = columns;
    panels.inner_block = columns.size;
    panels.outer = panels.take_rows();
    // Enough rows to be worth merging side by side, as long as that leaves enough panels.
    const int64_t elements = max(length * bundle.size * columns.size, int64_t{1});
    const int64_t spare = panels.outer.size * panels.rest.count() / kEnoughTasks & -width;
    int64_t rows = max(width * kElementsPerThread / 8 / elements, spare);
    // Where a slice is many lines, the rows' lines together make a long stretch of memory.
    if (lines.rank() > 0) {
      const int64_t line = max(panels.steps.size * bundle.size * columns.size, int64_t{1});
      rows = max(rows, min(2 * kSmallestPart / line, width));
    }
    panels.outer_block = clamp(rows, int64_t{1}, kFoldedPanelLanes / columns.size);
    run = run_for(plan, max(width, int64_t{8}) * columns.size);
  }

  void transpose(const TileReducer& reducer, const Axis& columns, int64_t row) {
    panels.outer = columns;
    panels.outer_block = columns.size;
    panels.inner = panels.take_rows();
    const int64_t elements = kShortRowsBytes / max(size_of(reducer.element), int64_t{4});
    const int64_t rows = min(elements / max(row, int64_t{1}), kStagedLanes / columns.size);
    const int64_t least = max(width, int64_t{8});
    panels.inner_block = max(rows / least * least, least);
    run = max(panels.steps.size, int64_t{1});
  }

  // A few short rows of a few elements make a box too small to be worth setting up.
  void prefer_long_steps(int64_t columns, const TileReducer& reducer) {
    if (lines.rank() == 0) return;
    const int64_t row = panels.steps.size * columns, rows = panels.rest.count();
    const bool has_positions = panels.steps.stride[kPosition] != 0;
    if (!has_positions && 0 < row && (rows * columns < 8 || row >= 32) &&
        lines[0].size * row >= 256 && row < shortest_folded_row(reducer) * (rows < 8 ? 2 : 1)) {
      bundle = panels.steps;
      panels.steps = lines.take(0);
      length /= bundle.size;
      return;
    }
    if (row * rows >= 32) return;
    for (int i = 0; i < lines.rank(); ++i) {
      if (lines[i].size <= panels.steps.size) continue;
      const Axis shorter = panels.steps;
      panels.steps = lines[i];
      lines[i] = shorter;
    }
  }
};

}  // namespace dimwise::DIMWISE_TARGET
