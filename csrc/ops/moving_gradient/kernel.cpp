// The kernel that finds the whole gradient of expanding or ewm in one call.
#ifdef DIMWISE_GPU
#include "ops/moving_gradient/choice_cuda.h"
#else
#include "ops/moving_gradient/moments_cpu.h"
#endif

namespace dimwise::DIMWISE_TARGET {

void run(const MovingGradientCall& call, const Plan& plan, Context& context) {
  *call.coverage = rescan_moving(call, plan, context);
}

}  // namespace dimwise::DIMWISE_TARGET
