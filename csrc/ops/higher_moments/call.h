// Skewness and kurtosis, and the map that gives their gradients.
#pragma once

#include "core/context.h"

namespace dimwise {

// Gives the statistic, and then what its derivative needs: the mean, what the rounding of the mean
// lost, the deviation and the skewness, neither of them corrected, and the number of values.
struct HigherMomentCall {
  DType dtype;
  int order;  // 3 for the skewness, or 4 for the excess kurtosis
  bool bias = false;
  bool skips_nan = false;
};

struct CubicCall {
  DType dtype;
  bool skips_nan = false;
  int order = 0;  // if it is not 0, the map makes its coefficients from the statistics
  bool bias = false;
};

}  // namespace dimwise
