// The call of an ewm whose decay varies from line to line or from step to step, which restarts at
// each group, or which carries on from an earlier call. An expanding statistic that does either
// is such an ewm with no decay. Within groups, it may also be a minimum or maximum.
#pragma once

#include "core/context.h"
#include "stats/table.h"

namespace dimwise {

// A line's carry is these float64 words. A State stores them, so their order must not change:
//
//   0  the number of values      2  their total weight
//   1  0, or NaN after a NaN     3  the decay since the last value
//      that was not skipped
//
// Then come the members of DecayedSum, DecayedMean or CentralSums, and what the rounding of each of
// their sums has lost.
struct CarryLayout {
  static constexpr int kCount = 0, kPoison = 1, kWeight = 2, kFading = 3, kOwn = 4;

  int series;  // 0 for a sum or mean
  bool is_sum;

  constexpr explicit CarryLayout(const StatisticRow& row)
      : series(row.state == StateKind::Covariance ? 2 : row.state == StateKind::Variance),
        is_sum(row.statistic == Statistic::Sum) {}

  constexpr int spoiled() const { return kOwn; }
  constexpr int pairs() const { return kOwn + 1; }
  constexpr int last(int k) const { return kOwn + 2 + k; }
  constexpr int scale(int k) const { return last(k) + series; }
  constexpr int lag(int k) const { return scale(k) + series; }
  constexpr int distances(int k) const { return lag(k) + series; }
  constexpr int products(int k, int j) const { return distances(series) + k + j; }
  constexpr int sums() const { return series == 0 ? 1 + is_sum : 3 * series - 1; }
  constexpr int words() const { return (series == 0 ? kOwn : distances(0)) + 2 * sums(); }
};

struct VaryingEwmOptions {
  // The first scale of a series. See CentralSums.
  static constexpr double kFirstScale = 0x1p100;
  // A sum keeps the terms from this size on apart, in this unit. See DecayedSum.
  static constexpr double kLargeTerm = 0x1p900, kLargeUnit = 0x1p64;

  Statistic statistic;
  bool is_timed;  // A line's rate is then its halflife, and otherwise its alpha.
  bool expands;   // The alpha is 0, so no decay forgets a rounding, and sums are compensated.
  bool adjusts, ignores_nan, skips_nan;
  double correction;
  double fewest, fill;  // A result that covers fewer values is `fill`.
  double eps;           // of a z-score

  // As for a plain ewm, one gap fades the weights before it no further than this.
  constexpr double min_decay() const {
    return statistic == Statistic::Sum || statistic == Statistic::Mean ? 0x1p-990 : 0x1p-600;
  }
};

// Operands are float32 or float64. With kGrad, the result is the gradient of the input.
struct VaryingEwmCall {
  static constexpr Slot kOther = input_slot(1), kRates = input_slot(2), kGrad = input_slot(4);
  // This slot has no memory. Its offsets number the lines, for the arrays below.
  static constexpr Slot kLine = input_slot(3);

  VaryingEwmOptions options;
  double rate;  // for every line, if there is no kRates
  Segments segments;
  const int64_t* order;     // Null, or each step's place in the operands.
  const double* intervals;  // Null, or the time from the step before.

  // Each of these may be null. Word w of a carry is at w * lines + line.
  int64_t lines;
  int words;
  const double* carry;
  double* next_carry;
  double* rate_gradients;  // one for each line
  Operand other_gradient;  // It has the result's dtype and strides, and no gaps.
};

}  // namespace dimwise
