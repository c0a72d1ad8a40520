// The kernels of covariance and correlation: a reduction of pairs to one result for each slice, and
// the map that gives the gradient of one input.
#include "ops/covariance/accumulator.h"
#include "ops/covariance/call.h"
#include "ops/covariance/map.h"
#include "ops/covariance/present_pairs.h"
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

void run(const PresentPairsCall& call, const Plan& plan, Context& context) {
  with_precision(call.spec, [&]<class T>() {
    OfPairs<T> accumulator{};
    accumulator.spec = call.spec, accumulator.filler = kNan;
    reduce(accumulator, plan, context);
  });
}

// The map of a broadcast side's gradient also sums it.
template <template <class> class M, class... Settings>
void apply_to_pairs(DType dtype, const Plan& plan, Context& context, Settings... settings) {
  with_wide_type(Types<float, double>{}, dtype, [&]<class T>() {
    const M<T> map{{}, settings...};
#ifdef DIMWISE_GPU
    if (needs_strided_engine(plan, {})) return apply_strided(map, {}, plan, context);
#endif
    apply(map, plan, context);
  });
}

void run(const TwoSlopesCall& call, const Plan& plan, Context& context) {
  apply_to_pairs<TwoSlopes>(call.dtype, plan, context, call.slopes, call.divisor);
}

void run(const PresentPairsGradientCall& call, const Plan& plan, Context& context) {
  apply_to_pairs<PresentPairsGradient>(call.dtype, plan, context);
}

}  // namespace dimwise::DIMWISE_TARGET
