// Logarithms of sums of exponentials.
#pragma once

#include "core/context.h"
#include "core/scan_adjoint.h"

namespace dimwise {

// Gives the result, then one of the largest terms, and then the result less that.
struct LogSumExpCall {
  DType dtype;
  bool is_masked = false;
};

// A map: its gradient.
struct SoftmaxCall {
  DType dtype;
};

struct LogcumsumexpCall {
  DType dtype;
  ScanOptions options{};
};

// Gives the share of each term in a running sum of exponentials, and then that of those before it.
struct SharesCall {
  DType dtype;
  bool is_rough = false;  // so the shares are only as accurate as a float32 can show
};

// The gradient of logcumsumexp, on a GPU.
struct LogcumsumexpGradientCall {
  DType dtype;
  ScanAdjointOptions options;
};

}  // namespace dimwise
