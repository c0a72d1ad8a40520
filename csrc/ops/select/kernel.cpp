// The selection kernels, which hand each call to the device's engine. Only this file includes those
// engines, since they are not templates and would be compiled by any file that did.
#ifdef DIMWISE_GPU
#include "cuda/select/engine.h"
#else
#include "cpu/select/engine.h"
#endif
#include "ops/select/call.h"

namespace dimwise::DIMWISE_TARGET {

void run(const SelectCall& call, const Plan& plan, Context& context) {
  select_groups(call.ranking, call.groups, plan, context);
}

void run(const SlidingSelectCall& call, const Plan& plan, Context& context) {
  select_windows(call.ranking, call.window, plan, context);
}

}  // namespace dimwise::DIMWISE_TARGET
