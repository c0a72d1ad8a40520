// The calls for first-order linear recurrences, h[t] = a[t] h[t-1] + b[t], and for their gradients.
// The terms b are the first input.
#pragma once

#include "core/context.h"
#include "core/scan_adjoint.h"

namespace dimwise {

struct RecurrenceCall {
  static constexpr Slot kFactors = input_slot(1);
  // kInitial is optional, and holds the h that each line starts from. It is not read if the plan
  // has a kCarry.
  static constexpr Slot kInitial = input_slot(2);

  DType dtype;
  DType factors;           // the dtype of the factors
  bool exclusive = false;  // gives the h before each step, computed in the widest dtype
};

// The transpose of h = a h + scale b.
struct RecurrenceAdjointCall {
  static constexpr Slot kFactors = input_slot(1), kScales = input_slot(2);

  DType dtype;
  DType factors;
};

// Gives the gradients of b, of a and of the initial value on a GPU.
struct RecurrenceGradientsCall {
  DType dtype;
  DType factors;
  bool of_factors;  // If false, the second gradient is that of a broadcast b instead of a.
  ScanAdjointOptions options;
};

}  // namespace dimwise
