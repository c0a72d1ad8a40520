// Runs a fill or its gradient: picks the accumulator for the dtype, and hands it to a scan engine.
#include "ops/fill/call.h"
#include "ops/fill/gradient.h"
#include "ops/gpu_adjoint.h"

namespace dimwise::DIMWISE_TARGET {

void run(const FillCall& call, const Plan& plan, Context& context) {
  with_wide_type(WideTypes{}, call.dtype,
                 [&]<class T>() { scan(LastValue<T>{call.limit}, {}, plan, context); });
}

void run(const GapSumsCall& call, const Plan& plan, Context& context) {
  with_cpu_type(call.dtype, [&]<class T>() { scan(GapSums<T>{}, {}, plan, context); });
}

void run(const FillGradientCall& call, const Plan& plan, Context& context) {
  with_gpu_type(call.dtype,
                [&]<class T>() { scan_adjoint(FillGradient<T>{{call.limit}}, {}, plan, context); });
}

}  // namespace dimwise::DIMWISE_TARGET
