#include "ops/engines.h"
#include "ops/fill/accumulator.h"
#include "ops/fill/call.h"

namespace dimwise::DIMWISE_TARGET {

void run(const FillCall& call, const Plan& plan, Context& context) {
  with_wide_type(WideTypes{}, call.dtype,
                 [&]<class T>() { scan(LastValue<T>{call.limit}, {}, plan, context); });
}

}  // namespace dimwise::DIMWISE_TARGET
