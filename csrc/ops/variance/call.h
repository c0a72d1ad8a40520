// Variances and standard deviations.
#pragma once

#include "core/context.h"

namespace dimwise {

// Gives the variance or its root, then the mean, and then what the rounding of the mean lost.
// Its further statistics are the count, by weight; the divisor, or 0 if there is no freedom; and
// the power of two by which the weights in those two are multiplied. See WeightScale.
struct VarianceCall {
  static constexpr Slot kWeights = input_slot(1);
  static constexpr Slot kCentre = input_slot(2);  // for each slice, in the mean's place; optional
  // Only on a GPU: `weights`, if kWeights holds aweights. There is then no third output.
  static constexpr Slot kCounts = input_slot(3);
  static constexpr int kCount = 3, kFreedom = 4, kScale = 5;  // among the statistics

  DType dtype;
  double correction = 1;
  bool takes_root = false;
  bool skips_nan = false;
  bool weighted = false;
  bool analytic = false;  // the weights say how reliable elements are, and not how many
  double rounding = 0;    // the relative error within which weights add up to the correction
  bool has_counts = false;
  double count_rounding = 0;  // the same for kCounts
};

}  // namespace dimwise
