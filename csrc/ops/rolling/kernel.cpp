// The kernels of rolling and of its gradient. Each device chooses its accumulators for the call's
// statistic, pass and dtype, and runs its window engine.
#ifdef DIMWISE_GPU
#include "ops/rolling/accumulators_cuda.h"
#else
#include "ops/rolling/accumulators_cpu.h"
#endif

namespace dimwise::DIMWISE_TARGET {

void run(const RollingCall& call, const Plan& plan, Context& context) {
  slide_moving(call, plan, context);
}

void run(const RollingGradientCall& call, const Plan& plan, Context& context) {
  *call.coverage = differentiate_windows(call, plan, context);
}

}  // namespace dimwise::DIMWISE_TARGET
