// Statistics of groups, scans within them, and the maps that carry a value back to each step.
#pragma once

#include "core/groups.h"
#include "ops/moving/call.h"

namespace dimwise {

// With Pass::Slopes, the results are the parameters of the gradient's map, times the group's
// gradient in Groups::kPerGroup. The first is the slope of the constant term, and the second the
// centre. Then come the slopes of the powers, or for pairs the other's centre and its slope.
struct GroupCall {
  Groups groups;
  Moving moving;  // whose dtype is an integer one only where results are exact
  Filler filler;  // for a group that has too few values
};

constexpr int parameters_of(Statistic s) {
  if (is_linear(s)) return 1;
  if (is_extreme(s) || s == Statistic::LogSumExp) return 2;
  return is_spread(s) ? 3 : s == Statistic::Prod ? 4 : 5;
}

// For a softmax, a GroupCall gives the parameters of the GroupMapCall that has the same pass.
inline constexpr int kSoftmaxParameters = 2, kSoftmaxGradientParameters = 3;

// Pass::Results broadcasts Groups::kPerGroup. Pass::Gradient takes that as the parameters above.
struct GroupMapCall {
  Groups groups;
  Statistic statistic;
  DType dtype;
  Pass pass;
  Filler filler;
};

// Pass::Slopes leaves a trace of each step, from which Pass::Gradient, run the other way, knows the
// recurrence that the tangents obey. It reads the gradient, the input and the trace, in that order.
struct GroupScanCall {
  Groups groups;
  Statistic statistic;
  DType dtype;
  Pass pass;
  ScanOptions options;
  Filler filler;
};

}  // namespace dimwise
