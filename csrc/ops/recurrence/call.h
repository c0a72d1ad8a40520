// First-order linear recurrences, h = a h + b, where b is the first input.
#pragma once

#include "core/context.h"
#include "core/scan_adjoint.h"

namespace dimwise {

struct RecurrenceCall {
  static constexpr Slot kFactors = input_slot(1);
  // For each line; optional, and unread with kCarry.
  static constexpr Slot kInitial = input_slot(2);

  DType dtype;
  DType factors;           // their own dtype
  bool exclusive = false;  // gives the h before each step, computed in the widest dtype
};

// The transpose of h = a h + scale b.
struct RecurrenceAdjointCall {
  static constexpr Slot kFactors = input_slot(1), kScales = input_slot(2);

  DType dtype;
  DType factors;
};

// On a GPU, the gradients of b, of a and of the initial value.
struct RecurrenceGradientsCall {
  DType dtype;
  DType factors;
  bool of_factors;  // otherwise a second gradient is that of a broadcast b
  ScanAdjointOptions options;
};

}  // namespace dimwise
