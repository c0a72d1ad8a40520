// Minima and maxima.
#pragma once

#include "core/context.h"

namespace dimwise {

// Gives the maximum, or else the minimum and then the maximum.
struct ExtremeCall {
  DType dtype;
  bool is_max;
  bool skips_nan = false;
  bool of_magnitudes = false;  // for the norms of infinite order
};

// Gives the first index of the extreme, and then the value there.
struct ArgExtremeCall {
  static constexpr Slot kPositions = input_slot(1);  // has no memory: its offsets are the indices

  DType dtype;
  bool is_max;
  bool skips_nan = false;
  bool gives_value = false;
};

// Gives the running extreme, and then its last index.
struct CumextremeCall {
  DType dtype;
  bool is_max;
  bool reverse = false;  // so the plan has been reversed, and indices count from its end
};

}  // namespace dimwise
