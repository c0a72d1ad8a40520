// The kernels that turn the elements of whole slices into z-scores, and give their gradient.
#include "ops/engines.h"
#include "ops/zscore/call.h"
#include "ops/zscore/map.h"

namespace dimwise::DIMWISE_TARGET {

void run(const ZScoreCall& call, const Plan& plan, Context& context) {
  with_wide_type(Types<float, double>{}, call.dtype, [&]<class T>() {
    apply(ZScoreOfSlice<T>{{{}, call.filler}, call.correction, call.eps}, plan, context);
  });
}

void run(const ZScoreTotalsCall& call, const Plan& plan, Context& context) {
  with_precision(call.spec, [&]<class T>() { reduce(ZScoreTotals<T>{call.spec}, plan, context); });
}

void run(const ZScoreGradientCall& call, const Plan& plan, Context& context) {
  with_wide_type(Types<float, double>{}, call.dtype,
                 [&]<class T>() { apply(ZScoreGradientMap<T>{}, plan, context); });
}

}  // namespace dimwise::DIMWISE_TARGET
