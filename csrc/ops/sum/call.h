// The calls for sums, means and running sums, and for the gradient of nancumsum.
#pragma once

#include "core/context.h"

namespace dimwise {

struct SumCall {
  static constexpr Slot kWeights = input_slot(1);

  DType dtype;
  bool averages = false;
  bool weighted = false;
  bool skips_nan = false;
  bool scales_count = false;  // See Float64Mean.
};

struct CumsumCall {
  DType dtype;
  ScanOptions options{};
};

// Gives the gradient of nancumsum on a GPU. Its first input is the incoming gradient, and its
// second is nancumsum's input.
struct NancumsumGradientCall {
  DType dtype;
  bool exclusive;
};

}  // namespace dimwise
