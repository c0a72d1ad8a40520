// Fills the table of kernels for the instruction set or device that this file is compiled for.
#include "core/kernels.h"

namespace dimwise::DIMWISE_TARGET {

#define DIMWISE_DECLARE(Call) void run(const Call&, const Plan&, Context&);
#define DIMWISE_ENTER(Call) Kernel<Call>{run},

DIMWISE_EACH_CALL(DIMWISE_DECLARE)

// constinit: code that ran at load time would use its instruction set on any processor.
constinit const Kernels kKernels{DIMWISE_EACH_CALL(DIMWISE_ENTER)};

}  // namespace dimwise::DIMWISE_TARGET
