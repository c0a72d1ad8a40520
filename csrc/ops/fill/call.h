// The calls to the kernels that replace each NaN of a line by the last value before it, and that
// give the gradient of doing so.
#pragma once

#include "core/context.h"

namespace dimwise {

struct FillCall {
  DType dtype;
  double limit;  // the most steps that a value is carried; may be infinite
};

// The gradient of a FillCall, as one kernel on a GPU.
struct FillGradientCall {
  DType dtype;
  double limit;
};

}  // namespace dimwise
