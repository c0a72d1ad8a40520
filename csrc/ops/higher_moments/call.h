// The calls to the kernel that reduces each slice to its skewness or kurtosis, and to the map that
// gives their gradients.
#pragma once

#include "core/context.h"

namespace dimwise {

// Gives the statistic, and then what its derivative needs: the mean, the mean's rounding error, the
// biased standard deviation, the biased skewness, and the number of values.
struct HigherMomentCall {
  DType dtype;
  int order;  // 3 for the skewness, or 4 for the excess kurtosis
  bool bias = false;
  bool skips_nan = false;
};

struct CubicCall {
  DType dtype;
  bool skips_nan = false;
  int order = 0;  // If not 0, the map computes its coefficients from the saved statistics.
  bool bias = false;
};

}  // namespace dimwise
