// Integrals by the trapezoid rule.
#pragma once

#include "core/context.h"

namespace dimwise {

// A scan over intervals. Its input is the value at the end of each, and its initial value the one
// at the start of the first.
struct TrapezoidCall {
  DType dtype;
  bool has_widths;    // halved, as a second input; complex numbers always have them
  double half_width;  // if it has none
};

// A whole integral of real values with even steps, as a reduction of all but the first and the
// last.
struct EvenTrapezoidCall {
  static constexpr Slot kEnds = input_slot(2);  // for each line, the mean of those two

  DType dtype;
  double width;
};

}  // namespace dimwise
