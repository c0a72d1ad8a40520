// Skewness and kurtosis, and the map that gives their gradients.
#pragma once

#include "core/context.h"

namespace dimwise {

// Gives the statistic, and then what its derivative needs: the mean, what the rounding of the mean
// lost, and the deviation and the skewness, neither of them corrected.
struct HigherMomentCall {
  static constexpr int kCount = 0;  // as an order: the statistic is the number of values

  DType dtype;
  int order;  // 3 for the skewness, or 4 for the excess kurtosis
  bool bias = false;
  bool skips_nan = false;
};

struct CubicCall {
  DType dtype;
  bool skips_nan = false;
};

}  // namespace dimwise
