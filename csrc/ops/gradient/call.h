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

}  // namespace dimwise
