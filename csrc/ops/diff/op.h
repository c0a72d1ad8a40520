// What other families' derivatives use of diff.
#pragma once

#include "glue/autograd/tools.h"

namespace dimwise {

// The transpose of diff.
inline Tensor diff_adjoint(const Tensor& grad, int64_t n, int64_t dim) {
  return invoke("_diff_adjoint", {grad, n, dim})[0];
}

}  // namespace dimwise
