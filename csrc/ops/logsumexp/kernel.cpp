#include "ops/engines.h"
#include "ops/logsumexp/call.h"
#include "ops/logsumexp/running.h"

namespace dimwise::DIMWISE_TARGET {

using ExponentTypes = HalvesAnd<float, Complex128, double>;

void run(const LogSumExpCall& call, const Plan& plan, Context& context) {
  with_wide_type(ExponentTypes{}, call.dtype,
                 [&]<class T>() { reduce(LogSumExp<T>{}, plan, context); });
}

void run(const LogcumsumexpCall& call, const Plan& plan, Context& context) {
  with_wide_type(ExponentTypes{}, call.dtype,
                 [&]<class T>() { scan(RunningLogSumExp<T>{}, call.options, plan, context); });
}

void run(const SharesCall& call, const Plan& plan, Context& context) {
  with_wide_type(Types<Complex128, double>{}, call.dtype,
                 [&]<class T>() { scan(Shares<T>{}, {}, plan, context); });
}

}  // namespace dimwise::DIMWISE_TARGET
