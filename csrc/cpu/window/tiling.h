// Takes the plan of a sliding window, and chooses how to lay its lines out as panels of lanes:
//   wide columns   are walked in place;
//   rows           (and narrow columns) are transposed, a vector or more at a time, unless
//                  rows.h takes them;
//   a few lines    are cut into stretches that lie side by side, apart from each line's two ends.
// Windows need no carry, so long lines are also cut into spans for the threads. The panels and
// spans decide the roundings, so they depend on the layout alone.
#pragma once

#include <bit>

#include "cpu/panels.h"

namespace dimwise::DIMWISE_TARGET {

struct StepRange {
  int64_t begin, end;

  int64_t size() const { return end - begin; }
  StepRange within(const StepRange& bounds) const {
    const int64_t first = clamp(begin, bounds.begin, bounds.end);
    return {first, clamp(end, first, bounds.end)};
  }
};

// The results, among the first `steps`, whose windows do not reach past either end of the input.
inline StepRange complete_windows(const WindowBounds& window, int64_t steps) {
  return StepRange{-window.first, window.length - window.last}.within({0, steps});
}

// One task: some steps of some lines. The box's corner is at step 0 of the lines. If its inner
// lanes are stretches of one line, the steps from `shared_end` on are wanted only of the last.
struct WindowSpan {
  Box lines;
  StepRange steps;
  int64_t shared_end = steps.end;
  int64_t stretch = 0;  // The steps from one inner lane to the next.
};

class WindowTiling {
 public:
  // Only steps in `interior` can lie side by side, since the lanes of a vector share their bounds.
  WindowTiling(const Plan& plan, StepRange interior, int64_t window, int width,
               int64_t most_columns)
      : panels_(plan), interior_(interior), window_(window), width_(width) {
    panels_.steps = plan.along[0];
    const int64_t steps = panels_.steps.size;
    const Axis columns = panels_.rest.take(panels_.rest.faster_than(panels_.steps, kInput));
    if (columns.size >= kWideColumns) {
      panels_.inner = columns;
      // A last strip that would be narrow joins the others.
      const int64_t strips = max((columns.size + most_columns / 2) / most_columns, int64_t{1});
      panels_.inner_block = round_up(ceil_div(columns.size, strips), kWideColumns);
    } else {
      panels_.outer = columns, panels_.outer_block = columns.size;
      has_stretches_ = plan.kept.count() < width && interior.size() >= max(window, kFewestInside);
      if (!has_stretches_) {
        panels_.inner = panels_.take_rows(width);
        panels_.inner_block =
            max<int64_t>(min(kStageElements / steps, most_columns) / columns.size & -width, width);
      }
    }
    spans_ = has_stretches_ ? spans_for(interior.size() / width) + 2 : spans_for(steps);
  }

  int64_t count() const { return panels_.count() * spans_; }
  int64_t most_lanes() const {
    return min(panels_.outer.size, panels_.outer_block) *
           (has_stretches_ ? width_ : min(panels_.inner.size, panels_.inner_block));
  }

  // Consecutive tasks are the panels of one span, so a thread has its own pages of a wide result.
  WindowSpan operator[](int64_t index) const {
    const int64_t steps = panels_.steps.size, panels = panels_.count(), span = index / panels;
    Box lines = panels_[index % panels];
    if (!has_stretches_) return {lines, {steps * span / spans_, steps * (span + 1) / spans_}};
    if (span == 0) return {lines, {0, interior_.begin}};
    if (span == spans_ - 1) return {lines, {interior_.end, steps}};
    const auto edge = [&](int64_t k) {
      return interior_.begin + interior_.size() * k / (spans_ - 2);
    };
    const int64_t begin = edge(span - 1), stretch = (edge(span) - begin) / width_;
    lines.inner = {width_, {}};
    lines.inner.stride.advance(lines.steps.stride, stretch);
    return {lines, {begin, edge(span) - (width_ - 1) * stretch}, begin + stretch, stretch};
  }

 private:
  static constexpr int64_t kFewestInside = 64;

  // A span has to read one window of steps before its first result, so it is usually several
  // windows long. If that would leave too few tasks for the threads, it may be shorter.
  int64_t spans_for(int64_t steps) const {
    constexpr int64_t kEnoughTasks = 64, kFewestTasks = 8, kWindowsInASpan = 8;
    constexpr int64_t kUsualElements = 1 << 16, kFewestElements = 1 << 13;
    const int64_t lanes = most_lanes(), panels = panels_.count();
    const auto spans = [&](int64_t tasks, int64_t shortest, int64_t elements) {
      if (steps * lanes < 2 * elements) return int64_t{1};
      const int64_t most = min(steps / shortest, steps * lanes / elements);
      return int64_t(std::bit_floor(uint64_t(clamp(most, int64_t{1}, ceil_div(tasks, panels)))));
    };
    return max(max(spans(kEnoughTasks, kWindowsInASpan * window_, kUsualElements),
                   spans(kFewestTasks, window_, kFewestElements)),
               spans(2, ceil_div(window_, 4), kFewestElements));
  }

  Panels panels_;
  StepRange interior_;
  int64_t window_, width_, spans_ = 1;
  bool has_stretches_ = false;
};

}  // namespace dimwise::DIMWISE_TARGET
