// Runs a CountCall: picks the accumulator for its dtype, and hands it to the reduce engine.
#include "ops/count/accumulator.h"
#include "ops/count/call.h"
#include "ops/engines.h"

#ifdef DIMWISE_GPU
#include "ops/count/words_cuda.h"
#endif

namespace dimwise::DIMWISE_TARGET {

void run(const CountCall& call, const Plan& plan, Context& context) {
#ifdef DIMWISE_GPU
  if (Plan words = plan; size_of(call.dtype) == 1 && join_bytes(words, call.dtype))
    return reduce(CountInWords{{call.question}}, words, context);
#endif
  with_wide_type(Types<uint8_t, float, double, Complex128, int64_t>{}, call.dtype,
                 [&]<class T>() { reduce(Count<T>{call.question}, plan, context); });
}

}  // namespace dimwise::DIMWISE_TARGET
