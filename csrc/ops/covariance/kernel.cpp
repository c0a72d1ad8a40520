// The kernels of covariance and correlation: each takes a call from call.h, chooses the code for
// its dtype, and runs an engine.
#include "ops/covariance/accumulator.h"
#include "ops/covariance/call.h"
#include "ops/covariance/map.h"
#include "ops/engines.h"

namespace dimwise::DIMWISE_TARGET {

void run(const CovarianceCall& call, const Plan& plan, Context& context) {
  with_wide_type(Types<float, double>{}, call.dtype, [&]<class T>() {
    reduce(Covariance<T>{call.correlates, call.correction}, plan, context);
  });
}

void run(const TwoSlopesCall& call, const Plan& plan, Context& context) {
  with_wide_type(Types<float, double>{}, call.dtype, [&]<class T>() {
    apply(TwoSlopes<T>{{}, call.slopes, call.divisor}, plan, context);
  });
}

}  // namespace dimwise::DIMWISE_TARGET
