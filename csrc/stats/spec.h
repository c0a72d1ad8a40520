// What a kernel is told about the statistic that it is to compute: which one, with what options,
// and whether it should give results or a part of the gradient.
#pragma once

#include "core/plan.h"
#include "stats/table.h"

namespace dimwise {

// The derivative of result t by an element x that it covers is a sum of a few terms, each of the
// form  slope[t] * f(x, centre[t]).  So a gradient takes two passes for each term.
enum class Pass : uint8_t {
  Results,
  Indices,   // gives the position of the element that each result is
  Slopes,    // gives each result's centre, and its slope times the result's gradient
  Gradient,  // sums, for each element, the terms of the results that cover it
};

struct StatisticSpec {
  static constexpr Slot kOther = input_slot(1), kStepInput = input_slot(2);

  Statistic statistic;
  // A dtype that holds both the elements and the results. In a moving extent only indices have
  // Int64 or UInt64, and their input is then passed as float64 with the bits of those integers.
  DType dtype = DType::Double;
  double min_periods = 0;
  bool skips_nan = true;
  double correction = 1;
  bool bias = false;
  Pass pass = Pass::Results;
  Term term{};
  double eps = 0;  // A z-score adds this to the variance.
};

// The pass that gives an op's own results.
constexpr Pass forward_pass(const StatisticRow& row) {
  return row.result == ResultType::Index ? Pass::Indices : Pass::Results;
}

}  // namespace dimwise
