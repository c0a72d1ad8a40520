// Numerical derivatives along one dim.
#pragma once

#include "core/context.h"

namespace dimwise {

struct GradientCall {
  static constexpr Slot kCoordinates = input_slot(1);  // optional; `spacing` is then not used

  DType dtype;
  Complex<double> spacing;
  int edge_order;
  bool adjoint = false;      // applies the transpose of the op's matrix
  bool is_periodic = false;  // with `spacing`, and not for the transpose
};

// On a GPU, the sum of the transposes along two or three evenly spaced dims. Input k is the
// incoming gradient for the dim that is plan.along[k].
struct GradientAdjointsCall {
  static constexpr int kMostDims = 3;

  DType dtype;
  int edge_order;
  double spacing[kMostDims];
  int periodic;  // a bit for each dim
};

}  // namespace dimwise
