// Filling NaN from the last value before it.
#pragma once

#include "core/context.h"

namespace dimwise {

struct FillCall {
  DType dtype;
  double limit;  // the most steps that a value is carried; may be infinite
};

// Its gradient, on a GPU.
struct FillGradientCall {
  DType dtype;
  double limit;
};

}  // namespace dimwise
