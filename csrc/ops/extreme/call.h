// The calls to the kernels of minima and maxima: their values, indices, running forms and
// gradients.
#pragma once

#include "core/context.h"

namespace dimwise {

// Gives the maximum if is_max, and otherwise two outputs: the minimum and the maximum.
struct ExtremeCall {
  DType dtype;
  bool is_max;
  bool skips_nan = false;
  bool of_magnitudes = false;  // for the norms of infinite order
  bool is_masked = false;
  int64_t identity = 0;  // the result for integers if every element is masked
};

// Gives the first index of the extreme, and with gives_value also the value there.
struct ArgExtremeCall {
  DType dtype;
  bool is_max;
  bool skips_nan = false;
  bool gives_value = false;
  bool is_masked = false;
};

// Gives two outputs: the running extreme, and the index of its latest occurrence.
struct CumextremeCall {
  DType dtype;
  bool is_max;
  bool reverse = false;  // whether the plan has been reversed, so that indices count from its end
};

// Gives the outputs of an ExtremeCall, and as further statistics how many elements equal each.
struct TiesCall {
  static constexpr int kTies = 2;  // the index of the first count among the statistics

  DType dtype;
  bool is_max;
  bool skips_nan = false;
  bool of_magnitudes = false;
  bool is_masked = false;
  bool counts_both = false;  // If false, only the ties of the first output are counted.
};

// The map that gives the gradient of extremes. Its parameters are the minimum, its number of ties
// and its gradient, and then the same three for the maximum.
struct SharedByTiesCall {
  DType dtype;
  bool skips_nan = false;
};

// Takes the gradient of a running extreme and its indices, and gives the gradient of its input.
struct CumextremeGradientCall {
  DType dtype;
  bool reverse;  // whether this scan's own plan is reversed, which is opposite to the forward scan
};

}  // namespace dimwise
