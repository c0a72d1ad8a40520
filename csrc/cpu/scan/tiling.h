// Takes a scan's plan, and chooses how to lay its lines out for the loops:
//   wide columns   are walked in place;
//   rows           (and narrow columns) are transposed, eight at a time, unless they are long
//                  or few, and the accumulator can scan across a vector's lanes.
// If there are too few lines to fill the vectors and the threads, each line is cut into chunks that
// fit L2, and each chunk into stretches that lie side by side as lanes. A chunk is totalled, takes
// its carry from the chunk before, and is then scanned. So memory is read once, and the carries are
// merged in the same order however the threads are scheduled.
#pragma once

#include "core/context.h"
#include "cpu/memory/stage.h"
#include "cpu/panels.h"

namespace dimwise::DIMWISE_TARGET {

// The most rows in a panel of a row scan. One float from each fills a cache line.
inline constexpr int64_t kRowsTogether = 16;
// The most lanes in a panel of columns, so that its cursors stay in L1.
inline constexpr int64_t kScanLanes = 2048;
// The same for an accumulator that has a plain path, whose tiles need more steps.
inline constexpr int64_t kPlainScanLanes = 256;
// From this length, walking along a line is faster than transposing it.
inline constexpr int64_t kLongLine = 256;
// A row up to this length does not pay for a panel of its own.
inline constexpr int64_t kShortRow = 32;

// If the input and the result are contiguous along different axes, a panel takes this many lanes
// from each of those axes, so that it uses whole cache lines of both.
inline constexpr int64_t kCrossedRows = 16, kCrossedColumns = 64;

// A tile's operands have to fit in L1 together, but it needs enough elements to pay for its setup.
inline constexpr int64_t kScanTileBytes = 16 << 10;
inline constexpr int64_t kSmallestScanTile = 1024, kLargestScanTile = 4096;
inline constexpr int64_t kTileStepUnit = 16;  // This many steps make a cache line of floats.

// A chunk is small enough to be still in L2 for its second pass.
inline constexpr int64_t kChunkBytes = 128 << 10;
// With this many panels, the threads can share the work without cutting any line.
inline constexpr int64_t kEnoughPanels = 8;
// The fewest adjacent columns that a thread reads at full speed: from memory, and in a call of up
// to kCachedElements, from the cache.
inline constexpr int64_t kNarrowestStrip = 128, kNarrowestCachedStrip = 32;
inline constexpr int64_t kCachedElements = 1 << 21;
// A single line of cheap steps needs this many stretches for threads to repay the second pass.
inline constexpr int64_t kStretchesToShare = 8;

// Returns the panels for a scan down columns that does not cut its lines. `rows` is how many lines
// have to be side by side to hide the latency of a step.
inline Panels whole_lines(const Plan& plan, int64_t rows, int64_t threads, bool has_plain_path) {
  Panels panels(plan);
  panels.steps = plan.along[0];
  const int in = panels.rest.faster_than(panels.steps, kInput);
  // The panels of rows decide where a plain path goes across, and so how it rounds. They must not
  // depend on how the results are laid out.
  const int out = has_plain_path && in < 0 ? in : panels.rest.faster_than(panels.steps, kResult);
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
    // A plain path has only real floats, for which finer strips are still whole cache lines.
    const int64_t most = has_plain_path ? kPlainScanLanes : kScanLanes;
    const int64_t unit = has_plain_path ? kWideColumns : kStripUnit;
    panels.inner = columns;
    panels.inner_block = in == out
                             ? strip_width(columns.size, panels.rest.count(), most, threads, unit)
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
  // A transposition is fast only if each step's columns follow the last one's. Otherwise they stay
  // together, and move as short runs.
  if (columns.size > 1 && columns.size < kWideColumns && columns.stride[kInput] == 1 &&
      panels.steps.stride[kInput] != columns.size) {
    std::swap(panels.inner, panels.outer), std::swap(panels.inner_block, panels.outer_block);
  }
  return panels;
}

// Whether to scan across the lanes of vectors. The answer decides the roundings, so it must not
// depend on how the results are laid out. A negative result stride marks a reverse scan.
inline bool suits_row_scan(ScanOptions options, const Plan& plan, int64_t shortest) {
  const Axis& steps = plan.along[0];
  return plan.phase == Phase::Whole && !options.skips_nan && !options.exclusive &&
         steps.stride[kResult] > 0 && plan.kept.faster_than(steps, kInput) < 0 &&
         (steps.size >= shortest || plan.kept.count() <= kRowsTogether);
}

// Returns the panels for a row scan that does not cut its lines. A panel has several rows if they
// are short, or if the result is contiguous across the rows.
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

// The lines of a call, cut into chunks. The cuts decide the roundings, so they depend on the
// input's layout alone.
struct Chunks {
  Axes lines;
  Axis steps, columns;
  int64_t stretches;  // The stretches in a chunk.
  int64_t stretch;    // The steps in each stretch of a full chunk.

  DIMWISE_OUTLINE Chunks(const Plan& plan, int64_t rows, int64_t element_bytes)
      : lines(plan.kept), steps(plan.along[0]) {
    columns = lines.take(lines.faster_than(steps, kInput));
    stretches = columns.size < kWideColumns ? rows : 1;
    const int64_t step_bytes = stretches * columns.size * element_bytes;
    // The length is an odd multiple of kCacheLine steps. Stretches that were a large power of two
    // apart would compete for the same cache sets.
    stretch = (kChunkBytes / step_bytes / kCacheLine | 1) * kCacheLine;
  }

  // Whether cutting the lines gains enough in threads or lanes to pay for the second pass.
  bool worthwhile(bool steps_are_slow) const {
    if (stretches == 1) {
      const bool is_cached = steps.size * columns.size * lines.count() <= kCachedElements;
      const int64_t narrowest = is_cached ? kNarrowestCachedStrip : kNarrowestStrip;
      return ceil_div(columns.size, narrowest) * lines.count() < kEnoughPanels &&
             steps.size >= (steps_are_slow || columns.size > 1 ? 2 : kStretchesToShare) * stretch;
    }
    if (lines.count() < kFewestRows)
      return steps.size * columns.size >= (steps_are_slow ? kLongLine : kStageElements) &&
             steps.size >= kLongLine;
    return lines.count() < kFewestRows * kEnoughPanels && steps.size >= kFewestRows * stretch;
  }

  // A line has its full chunks, then one chunk of shorter stretches, and then one with the few
  // steps that remain. The last two may be empty.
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
