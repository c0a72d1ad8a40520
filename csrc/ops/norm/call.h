// The calls for a norm and for its gradient. A norm of order 0 runs the kernel of a count instead,
// and one of infinite order the kernel of an extreme.
#pragma once

#include "core/context.h"

namespace dimwise {

struct NormCall {
  DType dtype;
  double order;
};

// Runs the NormGradient map. If `normalizes`, it gives the gradient of x / max(norm, eps).
struct NormGradientCall {
  DType dtype;
  double order;
  bool normalizes;
  double eps;
};

}  // namespace dimwise
