// What the kernels of rolling, expanding and ewm share: a statistic for each step of a line.
#pragma once

#include "core/context.h"
#include "stats/table.h"

namespace dimwise {

constexpr bool takes_pairs(Statistic s) { return s == Statistic::Cov || s == Statistic::Corr; }
constexpr bool is_index(Statistic s) { return s == Statistic::ArgMin || s == Statistic::ArgMax; }
constexpr bool is_extreme(Statistic s) {
  return s == Statistic::Min || s == Statistic::Max || is_index(s);
}
constexpr bool is_spread(Statistic s) { return s == Statistic::Var || s == Statistic::Std; }
constexpr bool is_arithmetic(Statistic s) { return s == Statistic::Sum || s == Statistic::Prod; }
constexpr bool takes_correction(Statistic s) { return is_spread(s) || s == Statistic::Cov; }
constexpr bool is_softmax(Statistic s) {
  return s == Statistic::Softmax || s == Statistic::LogSoftmax;
}
constexpr bool is_linear(Statistic s) { return s == Statistic::Sum || s == Statistic::Mean; }

// The derivative of result t by an element x that it covers is a sum of a few terms, each of the
// form  slope[t] f(x, centre[t]).  So a gradient takes two passes for each term: one for the slopes
// and centres, and one the other way, which sums the terms of the results that cover each element.
enum class Pass : uint8_t { Results, Slopes, Gradient };

struct Moving {
  static constexpr Slot kOther = input_slot(1), kStepInput = input_slot(2);

  Statistic statistic;
  // One that holds the elements and the results. With Int64 or UInt64, which only indices have, the
  // input is given as float64 that has the bits of those integers.
  DType dtype = DType::Double;
  double min_periods = 0;
  bool skips_nan = true;
  double correction = 1;
  bool bias = false;
  Pass pass = Pass::Results;
  Term term{};
};

// The weights of ewm.
struct Decay {
  double alpha = 0;
  bool adjusts = true;
  bool ignores_nan = false;
  double least = 0;  // that one gap leaves of the weights before it
};

}  // namespace dimwise
