// The calls to the kernels that replace each NaN of a line by the last value before it, and that
// give the gradient of doing so.
#pragma once

#include "core/context.h"

namespace dimwise {

struct FillCall {
  DType dtype;
  double limit;  // the most steps that a value is carried; may be infinite
};

// The gradient of a FillCall of real values with no limit, as a scan the other way on the CPU. Its
// second input is the gradient of the results.
struct GapSumsCall {
  DType dtype;
};

// The gradient of a FillCall, as one kernel on a GPU.
struct FillGradientCall {
  DType dtype;
  double limit;
};

}  // namespace dimwise
