// Sums and means.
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

// The gradient of nancumsum on a GPU, from the incoming gradient and then the input.
struct NancumsumGradientCall {
  DType dtype;
  bool exclusive;
};

}  // namespace dimwise
