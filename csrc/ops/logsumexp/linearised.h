// The tangent of logcumsumexp, for ScanAdjoint.
#pragma once

#include "glue/autograd/scan_adjoint.h"

namespace dimwise {

// Tangents mix by the shares that the earlier terms and x have in the sum.
struct LinearisedLogcumsumexp {
  static constexpr int kFound = 2, kNumbers = 2;
  static constexpr const char* kCheckpointed = "_saving_logcumsumexp";
  using GradientCall = LogcumsumexpGradientCall;

  static Linearised linearise(const Arguments& call, const Line& line) {
    return linearised(call.self(), invoke("_shares", {call["self"], line.dim, line.reverse}));
  }
  static PieceScan scan(const Tensor& x) {
    return {launching(SharesCall{to_dtype(widest_dtype(x.scalar_type())), x.element_size() <= 4}),
            {x}};
  }
  static Linearised linearised(const Tensor& /*x*/, const Results& shares) {
    return {shares[1], shares[0]};
  }
};

}  // namespace dimwise
