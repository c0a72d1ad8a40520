// Numerical derivatives along one dim, or on a GPU along up to three at once.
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
  // With several axes in plan.along, each has one of these for `spacing`, and its own result. The
  // transpose has an input for each, and sums them. The dtype is then a real float.
  double spacings[3]{};
  int periodic_axes = 0;  // a bit for each

  // Whether float32 holds the inverse of a spacing with all its digits. A GPU computes in it if so.
  static constexpr bool suits_float32(double step) {
    return step * step > 0x1p-240 && step * step < 0x1p240;
  }
};

// On a GPU, the gradient of the coordinates, from the values in kInput. kPositions numbers the dim.
struct CoordinatesGradientCall {
  static constexpr Slot kGrad = input_slot(1), kCoordinates = input_slot(3);

  DType dtype;
  int edge_order;
};

}  // namespace dimwise
