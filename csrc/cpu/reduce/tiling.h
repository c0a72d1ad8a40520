// Takes a reduction's plan, and chooses how to lay its slices out as columns, which is the only
// layout that the loops know:
//   wide columns   are walked in place;
//   long rows      (and a few narrow columns) are folded into vector-wide columns, which are
//                  merged at the end, as rows.h explains;
//   short rows     (and short, narrow columns) are transposed, a panel of them at a time;
//   bundles        (many short rows in each slice) are gathered end to end, and then folded.
// If there are too few panels to share among threads, each is cut into parts along its steps, and
// the parts' states are merged in order.
#pragma once

#include "cpu/memory/stage.h"
#include "cpu/panels.h"
#include "cpu/reduce/tile.h"

namespace dimwise::DIMWISE_TARGET {

// Limits on the lanes in a panel. A block of a staged panel has to fit L1. Each lane of a folded
// panel has a whole vector of states. A panel that is read in place can be wider, since memory is
// fastest a whole row at a time, but its states have to stay in L2. A slow accumulator gets
// kSlowStrip lanes.
inline constexpr int64_t kStagedLanes = 1024;
inline constexpr int64_t kFoldedPanelLanes = 64;
inline constexpr int64_t kMostLanes = 4096;
inline constexpr int64_t kPanelStateBytes = 128 << 10;
inline constexpr int64_t kSlowStrip = 512;

// Limits on parts. They aim at a fixed number of tasks, so that roundings do not depend on the
// number of threads. A part needs kSmallestPart elements to pay for its merge. It also needs
// kPartToState bytes of input for each byte of state, which keeps scratch under 2% of the input.
inline constexpr int64_t kEnoughTasks = 64;
inline constexpr int64_t kSmallestPart = 1 << 16;
inline constexpr int64_t kPartToState = 64;

// A panel of short rows is transposed in L1, and takes at most this many bytes.
inline constexpr int64_t kShortRowsBytes = 16 << 10;
// kFewestRows rows of this length fit in kShortRowsBytes.
inline constexpr int64_t kLongestTransposedRow = 128;
// With narrow columns up to this length, a vector of lanes for each column fits the buffer.
inline constexpr int64_t kLongestTransposedColumn = 64;
// The fewest elements that pay for setting up a box, for a panel and its results, and for gathering
// the bundles of a slice.
inline constexpr int64_t kSmallestBox = 32;
inline constexpr int64_t kSmallestPanel = 256;
inline constexpr int64_t kSmallestBundled = 256;
// Copying a row of this length costs about as much as setting up its box for one slice.
inline constexpr int64_t kLongestBundle = 512;

constexpr int64_t most_lanes(int64_t state_bytes) {
  int64_t lanes = kMostLanes;
  while (lanes > kStagedLanes && lanes * state_bytes > kPanelStateBytes) lanes /= 2;
  return lanes;
}

struct ReduceTiling {
  Panels panels;
  Axes lines;               // The reduced axes other than panels.steps.
  Axis bundle = kUnitAxis;  // If bundles are gathered, the short row that each step stands for.
  bool folded = false;
  int64_t width;
  int64_t length;     // The steps in a slice.
  int64_t block = 0;  // The steps that the accumulator takes at a time.
  int64_t parts;
  bool is_small;  // Whether the call is too small for prefetching to pay.

  ReduceTiling(const Plan& plan, const TileLoops& loops, Context& context)
      : panels(plan),
        lines(plan.along),
        width(loops.width),
        length(plan.along.count()),
        is_small(length * plan.kept.count() <= kStageElements) {
    panels.steps = lines.take(0);
    const Axis columns = take_columns();
    const bool wide = are_wide(columns) || are_short_and_fill_vector(columns);
    if (!wide) prefer_long_steps(columns.size, loops);
    const int64_t row = panels.steps.size * bundle.size * columns.size;
    if (wide) {
      walk_in_place(plan, loops, columns);
    } else if (row >= shortest_folded_row(loops) && !are_short_columns(columns)) {
      fold(plan, columns);
    } else {
      transpose(loops, columns, row);
    }

    // Lanes narrower than a float get through more elements in the same time, so their parts have
    // to be longer.
    const int64_t speed = max(width / width_of<Floats>, int64_t{1});
    const int64_t shortest = max(kSmallestPart * speed / panel_lanes(),
                                 kPartToState * loops.state_bytes / input_bytes(plan));
    parts =
        clamp(length * bundle.size / shortest, int64_t{1}, ceil_div(kEnoughTasks, panels.count()));
    if (reads_states(plan)) parts = 1;
    if (wide && panels.outer.size == 1) {
      panels.inner_block = strip_width(columns.size, panels.rest.count() * parts,
                                       panels.inner_block, context.threads());
    }
  }

  int64_t panel_lanes() const {
    return min(panels.outer_block, panels.outer.size) * min(panels.inner_block, panels.inner.size);
  }

  // Whether a partial last vector overlaps the one before, which is faster than taking its lanes
  // one by one. Strips are cut at multiples of kStripUnit, so the answer for a given column does
  // not depend on the number of threads.
  bool overlaps(int64_t lanes) const { return !folded && lanes % kStripUnit > width; }
  int64_t states_for(int64_t lanes) const {
    return overlaps(lanes) ? round_up(lanes, width) : lanes;
  }

  // Parts start at multiples of kVecBytes steps, which is whole vectors for lanes of any size.
  int64_t part_begin(int64_t part) const {
    return part == parts ? length : length / parts / kVecBytes * kVecBytes * part;
  }

 private:
  static int64_t input_bytes(const Plan& plan) { return size_of(plan.operands[kInput].dtype); }

  // Folding pays once a row is about as large as the vector of states that has to be merged for it.
  // That merge costs some 20 ns, so many whole slices are better transposed up to a greater length.
  int64_t shortest_folded_row(const TileLoops& loops) const {
    constexpr int64_t kShortestOfMany = 96;
    const bool are_many = bundle.size == 1 && lines.rank() == 0 && panels.rest.count() >= 2 * width;
    return clamp(loops.state_bytes * width / 2,
                 max(are_many ? kShortestOfMany : kSmallestBox, 2 * width), kLongestTransposedRow);
  }

  static int64_t block_for(const Plan& plan, int64_t lanes) {
    const int64_t elements = min(kStageElements, kBlockBytes / input_bytes(plan));
    return clamp(elements / lanes & -kColumnBlock, kColumnBlock, int64_t{kLongestBlock});
  }

  // Removes and returns the kept axis that is faster than the steps, if there is one. If that axis
  // is narrow but the next is also faster than the steps, and wide, both supply lanes: once
  // gathered they are as good as wide columns.
  Axis take_columns() {
    const auto fastest = [&] { return panels.rest.faster_than(panels.steps, kInput); };
    const Axis columns = panels.rest.take(fastest());
    const int next = fastest();
    if (columns.size >= kWideColumns || next < 0 || panels.rest[next].size < kWideColumns)
      return columns;
    panels.outer = columns;
    panels.outer_block = columns.size;
    return panels.rest.take(next);
  }

  // Columns that cannot fill a vector of narrow lanes are better folded, if they are long.
  bool are_wide(const Axis& columns) const {
    return columns.size >= kWideColumns &&
           (columns.size >= width || panels.outer.size > 1 || panels.steps.size < 4 * width);
  }

  void walk_in_place(const Plan& plan, const TileLoops& loops, const Axis& columns) {
    // A few short columns would not pay for a panel, so several such groups are staged together.
    if (panels.outer.size == 1 && panels.rest.rank() > 0 &&
        columns.size * length < kSmallestPanel) {
      panels.outer = panels.take_rows();
      panels.outer_block = min(panels.outer.size, max(kSlowStrip / columns.size, int64_t{1}));
    }
    const auto is_dense = [&](Slot slot) {
      return is_native(plan.operands[slot], loops.element) && columns.stride[slot] == 1;
    };
    const bool weights_vary = loops.takes_weights && (columns.stride[kSecondInput] != 0 ||
                                                      panels.outer.stride[kSecondInput] != 0);
    const bool direct =
        panels.outer.size == 1 && is_dense(kInput) && (!weights_vary || is_dense(kSecondInput));
    const int64_t lanes = loops.is_slow ? kSlowStrip
                          : direct      ? most_lanes(loops.state_bytes)
                                        : kStagedLanes;
    panels.inner = columns;
    panels.inner_block = min(columns.size, lanes / panels.outer_block);
    block = block_for(plan, panel_lanes());
    // With no staging buffer to fit, a longer block spreads the cost of loading and storing a
    // state.
    if (direct) {
      constexpr int64_t kLonger = 4;  // With more, the rows evict one another from L1.
      const int64_t rows = kLonger * kBlockBytes / (panel_lanes() * input_bytes(plan));
      block = max(block, min(rows & -kColumnBlock, kLonger * kColumnBlock));
    }
    // A slow accumulator has much to do for each block, and is not limited by memory.
    if (loops.is_slow) {
      block = 2 * kColumnBlock;
    } else if (weights_vary) {
      block /= 2;  // The rows of weights take up L1 too.
    }
    // A few extra steps cost less in this block than in one of their own, if the buffer has room.
    const int64_t most = loops.element != DType::ComplexDouble ? block + block / 2 : block;
    if (panels.steps.size <= min(most, int64_t{kLongestBlock}))
      block = max(block, panels.steps.size);
  }

  // Whether narrow columns fill a vector and are short enough to be walked in place. Folding such
  // columns gains only if they are long.
  bool are_short_and_fill_vector(const Axis& columns) const {
    return columns.size >= max(width, kFewestRows) && length <= kLongestBlock &&
           lines.rank() == 0 && !are_short_columns(columns);
  }

  // Whether narrow columns are too short to fold. Folding gives each column a vector of states to
  // merge, which pays only if the column fills a few vectors itself.
  bool are_short_columns(const Axis& columns) const {
    return columns.size > 1 && bundle.size == 1 && lines.rank() == 0 &&
           panels.rest.count() >= kFewestRows &&
           panels.steps.size < min(4 * width, kLongestTransposedColumn);
  }

  void fold(const Plan& plan, const Axis& columns) {
    folded = true;
    panels.inner = columns;
    panels.inner_block = columns.size;
    panels.outer = panels.take_rows();
    // Take enough rows to be worth merging side by side, as long as that leaves enough panels.
    const int64_t elements = max(length * bundle.size * columns.size, int64_t{1});
    const int64_t spare = panels.outer.size * panels.rest.count() / kEnoughTasks & -width;
    int64_t rows = max(width * kElementsPerThread / width_of<Doubles> / elements, spare);
    // If a slice is many lines, take enough rows for their lines to cover a long stretch of memory.
    if (lines.rank() > 0) {
      const int64_t line = max(panels.steps.size * bundle.size * columns.size, int64_t{1});
      rows = max(rows, min(2 * kSmallestPart / line, width));
    }
    panels.outer_block = clamp(rows, int64_t{1}, kFoldedPanelLanes / columns.size);
    block = block_for(plan, max(width, int64_t{width_of<Doubles>}) * columns.size);
  }

  void transpose(const TileLoops& loops, const Axis& columns, int64_t row) {
    panels.outer = columns;
    panels.outer_block = columns.size;
    const int64_t enough = columns.size > 1 ? kSmallestPanel / max(row, int64_t{1}) : 0;
    panels.inner = panels.take_rows(max(enough, kFewestRows));
    const int64_t elements = kShortRowsBytes / max(size_of(loops.element), size_of(DType::Float));
    const int64_t rows = min(elements / max(row, int64_t{1}), kStagedLanes / columns.size);
    const int64_t least = max(width, kFewestRows);
    panels.inner_block = max(rows / least * least, least);
    block = max(panels.steps.size, int64_t{1});
    // If that axis has few rows, the next axis supplies more.
    if (columns.size == 1 && panels.inner.size * row < kSmallestPanel) {
      panels.outer = panels.rest.take(0);
      panels.outer_block = max(panels.inner_block / max(panels.inner.size, int64_t{1}), int64_t{1});
    }
  }

  // With several reduced axes, a short fastest one could make boxes too small to be worth setting
  // up. This makes that axis a bundle if it can, and otherwise makes a longer axis the steps.
  void prefer_long_steps(int64_t columns, const TileLoops& loops) {
    if (lines.rank() == 0) return;
    const int64_t row = panels.steps.size * columns, rows = panels.rest.count();
    const bool second_input_moves =
        (loops.takes_weights && panels.steps.stride[kSecondInput] != 0) ||
        (loops.takes_positions && panels.steps.stride[kPositions] != 0);
    if (!second_input_moves && 0 < row && (rows * columns < kFewestRows || row >= kSmallestBox) &&
        lines[0].size * row >= kSmallestBundled &&
        row < (rows < kFewestRows ? kLongestBundle : shortest_folded_row(loops))) {
      bundle = panels.steps;
      panels.steps = lines.take(0);
      length /= bundle.size;
      return;
    }
    if (row * rows >= kSmallestBox) return;
    for (int i = 0; i < lines.rank(); ++i) {
      if (lines[i].size <= panels.steps.size) continue;
      const Axis shorter = panels.steps;
      panels.steps = lines[i];
      lines[i] = shorter;
    }
  }
};

}  // namespace dimwise::DIMWISE_TARGET
