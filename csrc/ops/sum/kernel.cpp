// The kernels of sums: the reduction for sums and means with each kind of weights, the scan for
// cumsum, and a GPU's scan for the gradient of nancumsum.
#include "ops/gpu_adjoint.h"
#include "ops/sum/call.h"
#include "ops/sum/mean.h"
#include "ops/sum/running_adjoint.h"

#ifndef DIMWISE_GPU
#include "ops/sum/short_cpu.h"
#endif

namespace dimwise::DIMWISE_TARGET {
namespace {

template <Weights W, class List>
void sum_as(List types, const SumCall& call, const Plan& plan, Context& context) {
  with_type(types, call.dtype, [&]<class T>() {
    if constexpr (is_double_precision<T>) {
      if (call.averages)
        return reduce(Float64Mean<T, W>{double(plan.length), call.scales_count}, plan, context);
    }
    reduce(Sum<T, W>{double(plan.length), call.averages}, plan, context);
  });
}

}  // namespace

void run(const SumCall& call, const Plan& plan, Context& context) {
  if (call.skips_nan && !is_integral(call.dtype)) {
    return call.weighted ? sum_as<Weights::GivenNotNan>(FloatingTypes{}, call, plan, context)
                         : sum_as<Weights::NotNan>(FloatingTypes{}, call, plan, context);
  }
  if (call.weighted) return sum_as<Weights::Given>(ArithmeticTypes{}, call, plan, context);
  with_complex_as_real(call, plan, [&](const SumCall& real, const Plan& split) {
#ifndef DIMWISE_GPU
    if (real.dtype == DType::Double && !real.averages && ShortSum::serves(split))
      return reduce(ShortSum{}, split, context);
#endif
    sum_as<Weights::Equal>(ArithmeticTypes{}, real, split, context);
  });
}

void run(const CumsumCall& call, const Plan& plan, Context& context) {
  const auto cumsum = [&](const CumsumCall& real, const Plan& split) {
    with_type(ArithmeticTypes{}, real.dtype,
              [&]<class T>() { scan(RunningSum<T>{}, real.options, split, context); });
  };
  call.options.skips_nan ? cumsum(call, plan) : with_complex_as_real(call, plan, cumsum);
}

void run(const NancumsumGradientCall& call, const Plan& plan, Context& context) {
  with_gpu_type(call.dtype, [&]<class T>() {
    scan(NancumsumGradient<T>{{}, call.exclusive}, {}, plan, context);
  });
}

}  // namespace dimwise::DIMWISE_TARGET
