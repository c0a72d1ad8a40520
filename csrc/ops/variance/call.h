// The call for variances and standard deviations, with or without weights.
#pragma once

#include "core/context.h"

namespace dimwise {

// Gives the variance or its root, then the mean, and then what the rounding of the mean lost. Three
// further statistics can be saved: the count or sum of weights; the divisor, or 0 if there are no
// degrees of freedom; and the power of two by which those two are multiplied. See WeightScale.
struct VarianceCall {
  static constexpr Slot kWeights = input_slot(1);
  // kCentre is optional, and holds a value for each slice to use instead of the mean.
  static constexpr Slot kCentre = input_slot(2);
  // On a GPU, kCounts holds `weights` if kWeights holds aweights. It takes the slot of the third
  // output.
  static constexpr Slot kCounts = input_slot(3);
  static constexpr int kCount = 3, kFreedom = 4, kScale = 5;  // indices among the statistics

  DType dtype;
  double correction = 1;
  bool takes_root = false;
  bool skips_nan = false;
  bool weighted = false;
  // If true, the weights are aweights, which say how reliable elements are and not how often they
  // occur.
  bool analytic = false;
  // A sum of weights within this relative error of the correction leaves no degrees of freedom.
  double rounding = 0;
  bool has_counts = false;
  double count_rounding = 0;  // like `rounding`, for kCounts
};

}  // namespace dimwise
