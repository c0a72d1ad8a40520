// The calls that the selection kernels take, for the medians, quantiles and k-th values of whole
// slices, of groups and of windows, for their gradients, and for ranks.
#pragma once

#include "core/context.h"
#include "core/groups.h"
#include "core/ranking.h"

namespace dimwise {

// A whole slice is one group, which needs no offsets.
struct SelectCall {
  Groups groups;
  Ranking ranking;
};

// It takes one `q`, so its results have no layers.
struct SlidingSelectCall {
  Ranking ranking;
  WindowBounds window;
  std::optional<StepRanges> ranges{};  // These take the place of the window.
};

// Ranks each element among those of its group. Only the CPU has this kernel.
struct RankCall {
  RankRule rule;
  Segments segments;
  const int64_t* order;  // Null, or the step at each position of the groups.
  double filler;         // The result of a step that is in no group.
};

// Ranks each step's element in its window.
struct SlidingRankCall {
  RankRule rule;
  WindowBounds window;
  std::optional<StepRanges> ranges{};  // These take the place of the window.
};

// Adds each result's gradient to its two taps. The plan runs along the results, and has TapSlots.
// kResult is dense, and has `length` steps. `reach` and `period` are as the op _tapped has them.
struct TappedCall {
  int64_t length, reach, period;
  StepRanges ranges{};  // If these have any, a result taps only steps in its range.
};

// On a GPU, counts the elements of each slice that equal its value in kSecondOperand. NaN equals
// NaN. The counts are added to the int64 in kResult.
struct CountEqualsCall {
  DType dtype;  // float or double
};

}  // namespace dimwise
