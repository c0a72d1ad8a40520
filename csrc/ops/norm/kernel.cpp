// The kernels of norms: a reduction of each slice to its norm, by the cheapest accumulator for the
// order, and the map that gives the gradient.
#include "ops/engines.h"
#include "ops/norm/accumulator.h"
#include "ops/norm/call.h"
#include "ops/norm/map.h"

namespace dimwise::DIMWISE_TARGET {

void run(const NormCall& call, const Plan& plan, Context& context) {
  if (call.order == 2) {
    with_wide_type(HalvesAnd<float, Complex128, double>{}, call.dtype,
                   [&]<class T>() { reduce(Norm<T, 2>{}, plan, context); });
  } else if (call.order == 1) {
    // A GPU converts 16-bit elements as it loads them, and needs no kernels of their own.
    using Elements = std::conditional_t<kOnGpu, WideTypes, HalvesAnd<float, Complex128, double>>;
    with_wide_type(Elements{}, call.dtype, [&]<class T>() { reduce(Norm<T, 1>{}, plan, context); });
  } else if (is_small_and_whole(call.order) && size_of(call.dtype) <= size_of(DType::Float)) {
    reduce(WholeOrderNorm{{}, int(call.order)}, plan, context);
  } else {
    with_wide_type(Types<Complex128, double>{}, call.dtype,
                   [&]<class T>() { reduce(PowerNorm<T>{{{call.order}}}, plan, context); });
  }
}

void run(const NormGradientCall& call, const Plan& plan, Context& context) {
  with_wide_type(WideTypes{}, call.dtype,
                 [&]<class T>() { apply(NormGradient<T>{{}, call}, plan, context); });
}

}  // namespace dimwise::DIMWISE_TARGET
