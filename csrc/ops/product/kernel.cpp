#include "ops/engines.h"
#include "ops/product/call.h"
#include "ops/product/running.h"

namespace dimwise::DIMWISE_TARGET {

void run(const ProductCall& call, const Plan& plan, Context& context) {
  with_type(ArithmeticTypes{}, call.dtype,
            [&]<class T>() { reduce(Product<T>{call.skips_nan}, plan, context); });
}

void run(const CumprodCall& call, const Plan& plan, Context& context) {
  with_type(ArithmeticTypes{}, call.dtype,
            [&]<class T>() { scan(RunningProduct<T>{}, call.options, plan, context); });
}

}  // namespace dimwise::DIMWISE_TARGET
