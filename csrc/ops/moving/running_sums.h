// The small decompositions of moving counts, sums, means, variances and standard deviations.
#pragma once

#include "ops/moving/op.h"

namespace dimwise::moving {

// Computes an op's result, of the given dtype, with ATen ops that ONNX has. It returns an undefined
// tensor for a call that only doubling.h can serve.
Tensor by_running_sums(const Arguments& call, at::ScalarType dtype);

}  // namespace dimwise::moving
