// Runs the calls in call.h: picks the accumulator or map for the dtype, and hands it to an engine.
#include "ops/gpu_adjoint.h"
#include "ops/logsumexp/call.h"
#include "ops/logsumexp/map.h"
#include "ops/logsumexp/running_adjoint.h"

namespace dimwise::DIMWISE_TARGET {

using ExponentTypes = HalvesAnd<float, Complex128, double>;

void run(const LogSumExpCall& call, const Plan& plan, Context& context) {
  if (call.is_masked) {
    return with_wide_type(WideTypes{}, call.dtype,
                          [&]<class T>() { reduce(MaskedLogSumExp<T>{}, plan, context); });
  }
  with_wide_type(ExponentTypes{}, call.dtype,
                 [&]<class T>() { reduce(LogSumExp<T>{}, plan, context); });
}

void run(const SoftmaxCall& call, const Plan& plan, Context& context) {
  with_wide_type(ExponentTypes{}, call.dtype,
                 [&]<class T>() { apply(TimesWeight<Softmax<T>>{}, plan, context); });
}

void run(const LogcumsumexpCall& call, const Plan& plan, Context& context) {
  with_wide_type(ExponentTypes{}, call.dtype,
                 [&]<class T>() { scan(RunningLogSumExp<T>{}, call.options, plan, context); });
}

void run(const SharesCall& call, const Plan& plan, Context& context) {
  with_wide_type(Types<Complex128, double>{}, call.dtype,
                 [&]<class T>() { scan(Shares<T>{{}, call.is_rough}, {}, plan, context); });
}

void run(const LogcumsumexpGradientCall& call, const Plan& plan, Context& context) {
  with_gpu_type(call.dtype, [&]<class T>() {
    scan_adjoint(LogcumsumexpGradient<T>(call.options.exclusive), {}, plan, context);
  });
}

}  // namespace dimwise::DIMWISE_TARGET
