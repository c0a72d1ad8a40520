// Norms. Those of order 0 are counts, and those of infinite order are extremes.
#pragma once

#include "core/context.h"

namespace dimwise {

struct NormCall {
  DType dtype;
  double order;
};

// A map: its gradient.
struct NormGradientCall {
  DType dtype;
  double order;
  bool normalizes;
  double eps;
};

}  // namespace dimwise
