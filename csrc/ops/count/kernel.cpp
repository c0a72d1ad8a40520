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
  // The CPU tests float32 fastest, and no integer but 0 is cast to a float32 of 0.
  const int64_t size = size_of(call.dtype);
  const bool is_cast = !kOnGpu && is_integral(call.dtype) && (size == 2 || size == 4);
  using Wide = Types<uint8_t, float, double, Complex128, int64_t>;
  using All = HalvesAnd<uint8_t, float, double, Complex128, int64_t>;
  with_wide_type(std::conditional_t<kOnGpu, Wide, All>{}, is_cast ? DType::Float : call.dtype,
                 [&]<class T>() { reduce(Count<T>{call.question}, plan, context); });
}

}  // namespace dimwise::DIMWISE_TARGET
