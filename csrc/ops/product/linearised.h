// Gives ScanAdjoint the coefficients of the recurrence that a running product's tangent obeys.
#pragma once

#include "glue/autograd/scan_adjoint.h"

namespace dimwise {

// Differentiating y[t] = y[t-1] x[t] gives dy[t] = x[t] dy[t-1] + y[t-1] dx[t]. So `a` is the
// input, and `scale` is its exclusive running product.
struct LinearisedCumprod {
  static constexpr int kFound = 1, kNumbers = 1;
  static constexpr const char* kAdjoint = "_cumprod_adjoint";
  static constexpr const char* kCheckpointed = "_saving_cumprod";
  using GradientCall = CumprodGradientCall;

  static Linearised linearise(const Arguments& call, const Line& line) {
    const Tensor x = elements_of(call, 1);
    return {x, dimwise::cumprod(x, line.dim, widest_dtype(x.scalar_type()), line.reverse, true)};
  }
  static PieceScan scan(const Tensor& x) {
    return {launching(CumprodCall{to_dtype(widest_dtype(x.scalar_type())), {.exclusive = true}}),
            {x}};
  }
  static Linearised linearised(const Tensor& x, const Results& found) { return {x, found[0]}; }
};

}  // namespace dimwise
