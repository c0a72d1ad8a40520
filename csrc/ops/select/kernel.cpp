// The selection kernels, which hand each call to the device's engine. Only this file includes those
// engines, since they are not templates and would be compiled by any file that did.
#include <stdexcept>

#ifdef DIMWISE_GPU
#include "cuda/select/adjoint.h"
#include "cuda/select/engine.h"
#else
#include "cpu/rank/engine.h"
#include "cpu/select/engine.h"
#endif
#include "ops/select/call.h"

namespace dimwise::DIMWISE_TARGET {

void run(const SelectCall& call, const Plan& plan, Context& context) {
  select_groups(call.ranking, call.groups, plan, context);
}

void run(const SlidingSelectCall& call, const Plan& plan, Context& context) {
  call.ranges ? select_windows(call.ranking, *call.ranges, plan, context)
              : select_windows(call.ranking, call.window, plan, context);
}

void run(const SlidingRankCall& call, const Plan& plan, Context& context) {
  rank_in_windows(call.rule, call.window, call.ranges.value_or(StepRanges{}), plan, context);
}

#ifdef DIMWISE_GPU
void run(const RankCall&, const Plan&, Context&) {
  throw std::logic_error("dimwise: a GPU has no kernel for this call");
}

void run(const TappedCall& call, const Plan& plan, Context& context) {
  selection::add_taps(call.length, call.reach, call.period, call.ranges, plan, context);
}

void run(const CountEqualsCall& call, const Plan& plan, Context& context) {
  selection::count_equals(call.dtype, plan, context);
}
#else
void run(const RankCall& call, const Plan& plan, Context& context) {
  rank_in_groups(call.rule, call.segments, call.order, call.filler, plan, context);
}

void run(const TappedCall& call, const Plan& plan, Context& context) {
  add_taps(call.length, call.reach, plan, context);
}

void run(const CountEqualsCall&, const Plan&, Context&) {
  throw std::logic_error("dimwise: the CPU has no kernel for this call");
}
#endif

}  // namespace dimwise::DIMWISE_TARGET
