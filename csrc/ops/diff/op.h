// Exposes diff's kernel and its transpose to the derivatives of other families.
#pragma once

#include "glue/autograd/tools.h"
#include "ops/diff/call.h"

namespace dimwise {

// Runs the kernel in the call's dtype, with no checks. `prepend` and `append` may be undefined.
void run_diff(const DiffCall& call, const Tensor& self, int64_t dim, const Tensor& prepend,
              const Tensor& append, const Tensor& result);

// The transpose of diff.
inline Tensor diff_adjoint(const Tensor& grad, int64_t n, int64_t dim) {
  return invoke("_diff_adjoint", {grad, n, dim})[0];
}

}  // namespace dimwise
