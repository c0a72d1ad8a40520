// The kernels of products: the reduction for prod, the reduction and the map for its gradient, the
// scan for cumprod, and a GPU's kernel for that scan's gradient.
#include "ops/gpu_adjoint.h"
#include "ops/product/call.h"
#include "ops/product/others.h"
#include "ops/product/running_adjoint.h"

#ifndef DIMWISE_GPU
#include "ops/product/short_cpu.h"
#endif

namespace dimwise::DIMWISE_TARGET {

void run(const ProductCall& call, const Plan& plan, Context& context) {
#ifndef DIMWISE_GPU
  if (call.dtype == DType::Float && !call.skips_nan && ShortProduct::serves(plan))
    return reduce(ShortProduct{}, plan, context);
#endif
  with_type(ArithmeticTypes{}, call.dtype,
            [&]<class T>() { reduce(Product<T>{call.skips_nan}, plan, context); });
}

void run(const FactorsCall& call, const Plan& plan, Context& context) {
  with_wide_type(WideTypes{}, call.dtype, [&]<class T>() {
    reduce(Factors<T>{call.skips_nan, call.gives_product}, plan, context);
  });
}

void run(const TimesOthersCall& call, const Plan& plan, Context& context) {
  with_wide_type(WideTypes{}, call.dtype,
                 [&]<class T>() { apply(TimesOthers<T>{{}, call.skips_nan}, plan, context); });
}

void run(const CumprodCall& call, const Plan& plan, Context& context) {
  with_type(ArithmeticTypes{}, call.dtype,
            [&]<class T>() { scan(RunningProduct<T>{}, call.options, plan, context); });
}

void run(const CumprodGradientCall& call, const Plan& plan, Context& context) {
  with_gpu_type(call.dtype, [&]<class T>() {
    scan_adjoint(CumprodGradient<T>{{}, {{}, call.options.exclusive}}, call.options, plan, context);
  });
}

}  // namespace dimwise::DIMWISE_TARGET
