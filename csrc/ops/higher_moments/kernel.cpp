// Runs the calls in call.h: picks the accumulator or map for the dtype, and hands it to an engine.
#include "ops/engines.h"
#include "ops/higher_moments/accumulator.h"
#include "ops/higher_moments/call.h"
#include "ops/higher_moments/map.h"

namespace dimwise::DIMWISE_TARGET {

void run(const HigherMomentCall& call, const Plan& plan, Context& context) {
  with_wide_type(Types<float, double>{}, call.dtype, [&]<class T>() {
    call.skips_nan ? reduce(HigherMoment<T, true>{call.order, call.bias}, plan, context)
                   : reduce(HigherMoment<T, false>{call.order, call.bias}, plan, context);
  });
}

void run(const CubicCall& call, const Plan& plan, Context& context) {
  with_wide_type(Types<float, double>{}, call.dtype, [&]<class T>() {
    apply(Cubic<T>{{}, call.skips_nan, call.order, call.bias}, plan, context);
  });
}

}  // namespace dimwise::DIMWISE_TARGET
