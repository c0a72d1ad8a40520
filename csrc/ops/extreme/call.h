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
  bool is_masked = false;
  int64_t identity = 0;  // for integers that are all masked
};

// Gives the first index of the extreme, and then the value there.
struct ArgExtremeCall {
  DType dtype;
  bool is_max;
  bool skips_nan = false;
  bool gives_value = false;
  bool is_masked = false;
};

// Gives the running extreme, and then its last index.
struct CumextremeCall {
  DType dtype;
  bool is_max;
  bool reverse = false;  // so the plan has been reversed, and indices count from its end
};

// Gives what an ExtremeCall does. Its further statistics count the elements that equal each.
struct TiesCall {
  static constexpr int kTies = 2;  // the first of those statistics

  DType dtype;
  bool is_max;
  bool skips_nan = false;
  bool of_magnitudes = false;
  bool is_masked = false;
  bool counts_both = false;  // or else only the ties of the first result
};

// A map, whose parameters are an extreme, its ties and its gradient: the minimum's, then the
// maximum's.
struct SharedByTiesCall {
  DType dtype;
  bool skips_nan = false;
};

// From the gradient of a running extreme, and then its indices, to the gradient of its input.
struct RunsToLeadsCall {
  DType dtype;
  bool reverse;  // as in a CumextremeCall
};

}  // namespace dimwise
