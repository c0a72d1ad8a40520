// The calls to the kernels of logsumexp and logcumsumexp, and of their derivatives.
#pragma once

#include "core/context.h"
#include "core/scan_adjoint.h"

namespace dimwise {

// Gives three outputs: the result, the lead (an element within 1 of the largest), and the result
// minus the lead.
struct LogSumExpCall {
  DType dtype;
  bool is_masked = false;
};

// The map that gives the gradient of logsumexp.
struct SoftmaxCall {
  DType dtype;
};

struct LogcumsumexpCall {
  DType dtype;
  ScanOptions options{};
};

// Gives two outputs for each step of a running sum of exponentials: the fraction of the sum that is
// the step's own term, and the fraction that is the earlier terms.
struct SharesCall {
  DType dtype;
  bool is_rough = false;  // whether float32 accuracy is enough
};

// The gradient of logcumsumexp, as one kernel on a GPU.
struct LogcumsumexpGradientCall {
  DType dtype;
  ScanAdjointOptions options;
};

}  // namespace dimwise
