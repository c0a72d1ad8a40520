// The call that finds where each step's window starts and ends, or the intervals of its times.
#pragma once

#include "core/context.h"

namespace dimwise {

// It takes no plan. Every array is contiguous.
struct WindowBoundsCall {
  // The most by which a covered time may lie before and after that of the window's own step. A
  // negative `after` leaves out that step, and all others of the same time.
  template <class T>
  struct Reach {
    T before, after;
  };

  Operand times;  // int64 or float64. If it has no data, each step's position is its time.
  Reach<int64_t> of_integers;
  Reach<double> of_floats;
  bool ends_at_own_step;  // If set, `after` is not read.

  Segments segments;  // the groups that windows stay in
  int64_t *starts, *ends;
  // If this is given, the call instead finds the time from each step to the one before in its
  // group.
  double* intervals;
};

}  // namespace dimwise
