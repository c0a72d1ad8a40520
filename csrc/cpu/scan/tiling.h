// How a scan's lines are turned into columns:
//   wide columns   are walked where they lie;
//   rows           (and narrow columns) are transposed, eight at a time, unless they are long
//                  or few, and can be scanned across a vector's lanes.
// With too few lines for that, each is cut into chunks that fit L2, and a chunk into stretches that
// lie side by side. A chunk is totalled, takes its carry from the one before, and is then scanned,
// so memory is read once and every carry is folded in the same order whatever the threads do.
#pragma once

#include "core/context.h"
#include "cpu/memory/stage.h"
#include "cpu/panels.h"

namespace dimwise::DIMWISE_TARGET {

inline constexpr int64_t kRowsTogether = 16;  // in a row scan: a cache line of floats across them
inline constexpr int64_t kScanLanes = 2048;   // in a panel, at most, so that its cursors stay in L1
inline constexpr int64_t kLongLine = 256;     // from here, walking a line beats transposing it
inline constexpr int64_t kShortRow = 32;      // up to here, one does not pay for a panel of its own

// Where the input and the result run along different axes, a panel is a tile of both, which uses
// whole cache lines of each.
inline constexpr int64_t kCrossedRows = 16, kCrossedColumns = 64;

// A tile's operands have to fit in L1 together. Its elements have to pay for setting it up.
inline constexpr int64_t kScanTileBytes = 16 << 10;
inline constexpr int64_t kSmallestScanTile = 1024, kLargestScanTile = 4096;
inline constexpr int64_t kTileStepUnit = 16;  // a cache line of floats

// Chunks.
inline constexpr int64_t kChunkBytes = 128 << 10;  // so that L2 still has it for the second pass
inline constexpr int64_t kEnoughPanels = 8;        // to share out without cutting the lines
inline constexpr int64_t kNarrowestStrip = 128;    // of columns that a thread reads at full speed
inline constexpr int64_t kStretchesToShare = 8;    // of a lone fast line, to pay for a second pass

// `rows` is how many lines it takes to hide the latency of a step.
inline Panels whole_lines(const Plan& plan, int64_t rows, Context& context) {
  Panels panels(plan);
  panels.steps = plan.along[0];
  const int in = panels.rest.faster_than(panels.steps, kInput);
  const int out = panels.rest.faster_than(panels.steps, kResult);
  if (in >= 0 && out >= 0 && in != out && panels.rest[out].size >= kFewestRows) {
    panels.inner = panels.rest.take(out);
    panels.outer = panels.rest.take(in > out ? in - 1 : in);
    panels.outer_block = kCrossedRows;
    panels.inner_block = kCrossedColumns;
    return panels;
  }
  const Axis columns = panels.rest.take(max(in, out));
  const int64_t row = panels.steps.size * columns.size;
  if (columns.size >= kWideColumns && (row > kLongLine || panels.rest.rank() == 0)) {
    panels.inner = columns;
    panels.inner_block = in == out
                             ? strip_width(columns.size, panels.rest.count(), kScanLanes, context)
                             : kCrossedColumns;
    return panels;
  }
  panels.outer = columns;
  panels.outer_block = kScanLanes / kFewestRows;
  panels.inner = panels.take_rows();
  if ((rows == 1 || panels.inner.size * columns.size < kFewestRows) && row > kShortRow)
    return panels;
  panels.inner_block = clamp(kStageElements / row / kFewestRows * kFewestRows, kFewestRows,
                             kScanLanes / min(columns.size, panels.outer_block));
  return panels;
}

// Whether to scan across lanes. This decides the rounding, so the results' layout has no say.
inline bool suits_row_scan(ScanOptions options, const Plan& plan) {
  const Axis& steps = plan.along[0];
  return plan.phase == Phase::Whole && !options.skips_nan && !options.exclusive &&
         steps.stride[kResult] > 0 && plan.kept.faster_than(steps, kInput) < 0 &&
         (steps.size >= kLongLine || plan.kept.count() <= kRowsTogether);
}

// Several rows go together if they are short, or if the result runs across them.
inline Panels whole_rows(const Plan& plan) {
  Panels panels(plan);
  panels.steps = plan.along[0];
  const int across = panels.rest.faster_than(panels.steps, kResult);
  panels.inner = across >= 0 ? panels.rest.take(across) : panels.take_rows();
  panels.inner_block = across >= 0
                           ? kRowsTogether
                           : clamp(kStageElements / panels.steps.size, int64_t{1}, kRowsTogether);
  return panels;
}

// Lines cut into chunks. This decides the rounding, so it depends on the input's layout alone.
struct Chunks {
  Axes lines;
  Axis steps, columns;
  int64_t stretches;  // in a chunk
  int64_t stretch;    // steps in a stretch of a full chunk

  DIMWISE_OUTLINE Chunks(const Plan& plan, int64_t rows, int64_t element_bytes)
      : lines(plan.kept), steps(plan.along[0]) {
    columns = lines.take(lines.faster_than(steps, kInput));
    stretches = columns.size < kWideColumns ? rows : 1;
    const int64_t step_bytes = stretches * columns.size * element_bytes;
    // An odd number of cache lines, so that the stretches do not compete for the same cache sets.
    stretch = (kChunkBytes / step_bytes / kCacheLine | 1) * kCacheLine;
  }

  bool worthwhile(bool steps_are_slow) const {
    if (stretches == 1) {
      return ceil_div(columns.size, kNarrowestStrip) * lines.count() < kEnoughPanels &&
             steps.size >= (steps_are_slow || columns.size > 1 ? 2 : kStretchesToShare) * stretch;
    }
    if (lines.count() < kFewestRows)
      return steps.size * columns.size >= (steps_are_slow ? kLongLine : kStageElements) &&
             steps.size >= kLongLine;
    return lines.count() < kFewestRows * kEnoughPanels && steps.size >= kFewestRows * stretch;
  }

  // Full chunks, one of shorter stretches, and the steps that even those leave over.
  int64_t per_line() const { return steps.size / (stretches * stretch) + 2; }

  DIMWISE_OUTLINE Box operator[](int64_t index) const {
    const int64_t chunk = index % per_line(), full = per_line() - 2;
    const int64_t left = steps.size - full * stretches * stretch;
    int64_t first = chunk * stretches * stretch, count = stretches, length = stretch;
    if (chunk == full) length = left / stretches;
    if (chunk > full) count = 1, length = left % stretches, first = steps.size - length;

    Box box{lines.offsets(index / per_line()), {length, steps.stride}, columns, {count, {}}};
    box.corner.advance(steps.stride, first);
    box.inner.stride.advance(steps.stride, length);
    return box;
  }
};

}  // namespace dimwise::DIMWISE_TARGET
