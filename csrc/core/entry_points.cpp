#include "core/entry_points.h"

namespace dimwise::DIMWISE_TARGET {

// constinit: code that ran at load time would use its instruction set on any processor.
constinit const Kernels kKernels{reduce, scan, diff, gradient, map};

}  // namespace dimwise::DIMWISE_TARGET
