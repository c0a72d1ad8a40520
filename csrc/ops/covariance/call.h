// The covariance and the correlation of pairs, and the map that gives their gradients.
#pragma once

#include "core/context.h"

namespace dimwise {

// After the result, its statistics are each side's mean, what the rounding of that lost, and its
// uncorrected deviation.
struct CovarianceCall {
  static constexpr Slot kOther = input_slot(1);

  DType dtype;  // of both
  bool correlates;
  double correction;
};

// What the map makes its coefficients from.
enum class Slopes : uint8_t { Given, OfCovariance, OfCorrelation };

struct TwoSlopesCall {
  DType dtype;
  Slopes slopes = Slopes::Given;
  double divisor = 1;  // of the covariance, or the number of pairs for a correlation
};

}  // namespace dimwise
