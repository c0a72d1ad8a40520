// The kernel of variances: a reduction of each slice to its spread and mean, with the accumulator
// for the call's dtype and kind of weights.
#include "ops/engines.h"
#include "ops/variance/accumulator.h"

#ifdef DIMWISE_GPU
#include "ops/variance/both_weights_cuda.h"
#endif

namespace dimwise::DIMWISE_TARGET {
namespace {

template <Weights W, class List>
void variance_as(List types, const VarianceCall& call, const Plan& plan, Context& context) {
  with_wide_type(types, call.dtype, [&]<class T>() {
    reduce(Variance<T, W>{double(plan.length), call.correction, call.takes_root, call.analytic,
                          call.rounding},
           plan, context);
  });
}

}  // namespace

void run(const VarianceCall& call, const Plan& plan, Context& context) {
#ifdef DIMWISE_GPU
  if (call.has_counts) return reduce_with_both_weights(call, plan, context);
#endif
  if (call.skips_nan) {
    return call.weighted ? variance_as<Weights::GivenNotNan>(WideTypes{}, call, plan, context)
                         : variance_as<Weights::NotNan>(WideTypes{}, call, plan, context);
  }
  if (call.weighted) return variance_as<Weights::Given>(WideTypes{}, call, plan, context);
  variance_as<Weights::Equal>(HalvesAnd<float, Complex<float>, Complex128, double>{}, call, plan,
                              context);
}

}  // namespace dimwise::DIMWISE_TARGET
