// Describes logcumsumexp to ScanAdjoint: from its input, gives the linear recurrence that its
// tangents obey.
#pragma once

#include "glue/autograd/scan_adjoint.h"

namespace dimwise {

// Differentiating exp(y[t]) = exp(y[t-1]) + exp(x[t]) gives dy[t] = earlier dy[t-1] + own dx[t],
// with the shares earlier = exp(y[t-1] - y[t]) and own = exp(x[t] - y[t]).
struct LinearisedLogcumsumexp {
  static constexpr int kFound = 2, kNumbers = 2;
  static constexpr const char* kAdjoint = "_logcumsumexp_adjoint";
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
