// A GPU's kernel for the gradients of expanding and ewm. The CPU works in pieces that stay in its
// cache instead (ops/moving/adjoint.cpp), and never makes this call.
#include <stdexcept>

#include "ops/moving/call.h"

#ifdef DIMWISE_GPU
#include "ops/moving_gradient/choice_cuda.h"
#endif

namespace dimwise::DIMWISE_TARGET {

void run([[maybe_unused]] const MovingGradientCall& call, [[maybe_unused]] const Plan& plan,
         [[maybe_unused]] Context& context) {
#ifdef DIMWISE_GPU
  rescan_moving(call, plan, context);
#else
  throw std::logic_error("dimwise: the CPU has no kernel for this call");
#endif
}

}  // namespace dimwise::DIMWISE_TARGET
