#include "cpu/kernels.h"

namespace dimwise::DIMWISE_TARGET {

// constinit: code that ran at load time would use this instruction set on any processor.
constinit const Kernels kKernels{reduce, scan, diff, gradient};

}  // namespace dimwise::DIMWISE_TARGET
