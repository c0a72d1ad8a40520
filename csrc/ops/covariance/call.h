// The covariance and the correlation of pairs, and the map that gives their gradients.
#pragma once

#include "core/context.h"

namespace dimwise {

struct CovarianceCall {
  static constexpr Slot kOther = input_slot(1);

  DType dtype;  // of both
  bool correlates;
  double correction;
};

struct TwoSlopesCall {
  DType dtype;
};

}  // namespace dimwise
