// The kernels of covariance and correlation: a reduction of pairs to one result for each slice, and
// the map that gives the gradient of one input.
#include "ops/covariance/accumulator.h"
#include "ops/covariance/call.h"
#include "ops/covariance/map.h"
#include "ops/engines.h"

#ifdef DIMWISE_GPU
#include "cuda/map/strided.h"
#endif

namespace dimwise::DIMWISE_TARGET {

void run(const CovarianceCall& call, const Plan& plan, Context& context) {
  with_wide_type(Types<float, double>{}, call.dtype, [&]<class T>() {
    reduce(Covariance<T>{call.correlates, call.correction}, plan, context);
  });
}

void run(const TwoSlopesCall& call, const Plan& plan, Context& context) {
  with_wide_type(Types<float, double>{}, call.dtype, [&]<class T>() {
    const TwoSlopes<T> map{{}, call.slopes, call.divisor};
#ifdef DIMWISE_GPU
    if (needs_strided_engine(plan, {})) return apply_strided(map, {}, plan, context);
#endif
    apply(map, plan, context);
  });
}

}  // namespace dimwise::DIMWISE_TARGET
