#include "ops/count/accumulator.h"
#include "ops/count/call.h"
#include "ops/engines.h"

namespace dimwise::DIMWISE_TARGET {

void run(const CountCall& call, const Plan& plan, Context& context) {
  with_wide_type(Types<uint8_t, float, double, Complex128, int64_t>{}, call.dtype,
                 [&]<class T>() { reduce(Count<T>{call.question}, plan, context); });
}

}  // namespace dimwise::DIMWISE_TARGET
