// The calls for numerical derivatives along one dim, or on a GPU along up to three at once, and for
// the gradient of the coordinates.
#pragma once

#include "core/context.h"

namespace dimwise {

struct GradientCall {
  static constexpr Slot kCoordinates = input_slot(1);  // optional; `spacing` is then not used

  DType dtype;
  Complex<double> spacing;
  int edge_order;
  bool adjoint = false;      // applies the transpose of the op's matrix
  bool is_periodic = false;  // only without coordinates, and not for the transpose
  // If plan.along has several axes, each has its own spacing here, and its own result. The
  // transpose has an input for each axis, and sums their terms. The dtype must then be a real
  // float.
  double spacings[3]{};
  int periodic_axes = 0;  // a bit for each axis

  // Whether the inverse of a spacing is well within float32's normal range. If so, a GPU may
  // compute in float32.
  static constexpr bool suits_float32(double step) {
    return step * step > 0x1p-240 && step * step < 0x1p240;
  }
};

// Gives the gradient of the coordinates on a GPU. kInput holds the values, and the offset in
// kPositions is the index along the dim.
struct CoordinatesGradientCall {
  static constexpr Slot kGrad = input_slot(1), kCoordinates = input_slot(3);

  DType dtype;
  int edge_order;
};

}  // namespace dimwise
