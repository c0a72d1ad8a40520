// Takes the plan of a sliding window, and chooses how to lay its lines out as panels of lanes:
//   wide columns   are walked in place;
//   rows           (and narrow columns) are transposed, a vector or more at a time;
//   a few lines    are cut into stretches that lie side by side, apart from each line's two ends.
// Windows need no carry, so long lines are also cut into spans for the threads. Where a span starts
// decides its roundings, so that depends on the layout alone.
#pragma once

#include "cpu/panels.h"
#include "cpu/window/walk.h"

namespace dimwise::DIMWISE_TARGET {

// One task: results [begin, end) of some lines. The box's corner is at step 0 of the lines.
struct Span {
  Box lines;
  int64_t begin, end;
};

class WindowTiling {
 public:
  WindowTiling(const WindowBounds& window, const Plan& plan, Context& context) : panels_(plan) {
    panels_.steps = plan.along[0];
    const int64_t steps = panels_.steps.size;
    const int64_t span = max(kWindowsInASpan * window.size(), kShortestSpan);
    const Axis columns = panels_.rest.take(panels_.rest.faster_than(panels_.steps, kInput));
    int64_t usual_lanes = kWindowColumns;
    if (columns.size >= kWideColumns) {
      panels_.inner = columns;
      panels_.inner_block =
          strip_width(columns.size, panels_.rest.count(), kWindowColumns, context);
    } else {
      panels_.outer = columns, panels_.outer_block = columns.size;
      if (plan.kept.count() < kFewestRows && cut_into_stretches(window, span)) return;
      panels_.inner = panels_.take_rows();
      panels_.inner_block = clamp(kStageElements / (steps * columns.size) & -kFewestRows,
                                  kFewestRows, kWindowColumns / columns.size & -kFewestRows);
      usual_lanes = panels_.inner_block * columns.size;
    }
    const int64_t wanted = ceil_div(kEnoughSpans, ceil_div(plan.kept.count(), usual_lanes));
    spans_ = clamp(steps / span, int64_t{1}, wanted);
  }

  int64_t count() const { return panels_.count() * spans_; }
  int64_t most_lanes() const {
    return min(panels_.outer.size, panels_.outer_block) *
           (stretch_ > 0 ? kFewestRows : min(panels_.inner.size, panels_.inner_block));
  }

  Span operator[](int64_t index) const {
    const int64_t steps = panels_.steps.size, span = index % spans_;
    Box lines = panels_[index / spans_];
    if (stretch_ == 0) return {lines, steps * span / spans_, steps * (span + 1) / spans_};
    if (span == 0) return {lines, 0, head_};
    const int64_t begin = head_ + (span - 1) * kFewestRows * stretch_;
    if (span == spans_ - 1) return {lines, begin, steps};
    lines.inner = {kFewestRows, {}};
    lines.inner.stride.advance(lines.steps.stride, stretch_);
    return {lines, begin, begin + stretch_};
  }

 private:
  static constexpr int64_t kWindowColumns = 256;
  // A span has to read one window of steps before its first result, so it is several windows long.
  static constexpr int64_t kWindowsInASpan = 8, kShortestSpan = 4096;
  static constexpr int64_t kEnoughSpans = 64;

  // Cuts the interior of each line into stretches, or returns false if it is too short. The lanes
  // of a vector share their bounds, so only results whose windows are whole can lie side by side.
  // The line's head and tail become spans of their own.
  bool cut_into_stretches(const WindowBounds& window, int64_t span) {
    head_ = max(-window.first, int64_t{0});
    const int64_t inside = min(panels_.steps.size, window.length - window.last) - head_;
    if (inside < max(window.size(), kFewestRows * kFewestRows)) return false;
    // Each chunk is kFewestRows equal stretches, of at most about `span` steps.
    const int64_t chunks = ceil_div(inside, kFewestRows * (span | kWideColumns));
    stretch_ = inside / (kFewestRows * chunks);
    spans_ = chunks + 2;
    return true;
  }

  Panels panels_;
  int64_t spans_ = 1, head_ = 0, stretch_ = 0;
};

}  // namespace dimwise::DIMWISE_TARGET
