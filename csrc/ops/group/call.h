// The calls that the group kernels take: a reduction of each group, a map from each group's values
// back to its steps, and a scan within each group.
#pragma once

#include "core/context.h"
#include "core/groups.h"
#include "stats/spec.h"

namespace dimwise {

// With Pass::Slopes, the results are the parameters of the gradient's map, in which each slope is
// multiplied by the group's gradient from Groups::kPerGroup. The first is the slope of the constant
// term, and the second the centre. Then come the slopes of the powers, and for pairs the other
// input's centre and slope.
struct GroupCall {
  Groups groups;
  StatisticSpec spec;  // Its dtype is an integer one only where the results are exact integers.
  Filler filler;       // The result of a group that has too few values.
  // If this has any, the results have a layer for each, all from one pass. See together.h.
  std::span<const Statistic> together{};
};

// How many such parameters each group has.
[[gnu::always_inline]] constexpr int parameters_of(GradientForm form) {
  switch (form) {
    case GradientForm::Constant:
      return 1;
    case GradientForm::Exponential:
    case GradientForm::OneElement:
      return 2;
    case GradientForm::Linear:
      return 3;
    case GradientForm::Product:
      return 4;
    case GradientForm::Cubic:
    case GradientForm::Bilinear:
      return 5;
    case GradientForm::None:
    case GradientForm::Own:
      break;
  }
  return 0;
}

// For a softmax, a GroupCall gives the parameters of the GroupMapCall that has the same pass.
inline constexpr int kSoftmaxParameters = 2, kSoftmaxGradientParameters = 3;
// The same holds for a z-score, whose parameters are the members of a Standardiser.
constexpr int z_score_parameters(DType dtype) { return dtype == DType::Double ? 4 : 3; }
inline constexpr int kZScoreGradientParameters = 5;

// Pass::Results broadcasts Groups::kPerGroup. Pass::Gradient takes that as the parameters above.
struct GroupMapCall {
  Groups groups;
  Statistic statistic;
  DType dtype;
  Pass pass;
  Filler filler;
};

// Pass::Slopes writes a trace: one number for each step, from which the step's derivatives follow.
// Pass::Gradient runs the other way, and reads the gradient, the input and the trace, in that
// order. See TransposedScan in gradient.h.
struct GroupScanCall {
  Groups groups;
  Statistic statistic;
  DType dtype;
  Pass pass;
  ScanOptions options;
  Filler filler;
  // On a GPU, Pass::Gradient can find the trace by itself. It then reads the input and the
  // gradient, in that order, and the direction of the groups is that of the scan.
  bool finds_trace = false;
};

// The next two are for a GPU only, and use nothing of their plan.

// Does the work of _sort_groups. The labels are contiguous.
struct GroupSortCall {
  Operand labels;
  int64_t steps, count;
  int64_t *offsets, *order;
};

// Asserts that these are fit for Groups. `order` may be null.
struct GroupCheckCall {
  const int64_t *offsets, *order;
  int64_t steps, count;
};

}  // namespace dimwise
