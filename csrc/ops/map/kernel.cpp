// Picks the shared map that a call names, and the engine that runs it.
#include "ops/engines.h"
#include "ops/map/call.h"
#include "ops/map/maps.h"

namespace dimwise::DIMWISE_TARGET {

void run(const MapCall& call, const Plan& plan, Context& context) {
  if (call.kind == MapCall::Quadratic) {
    return with_wide_type(WideTypes{}, call.dtype, [&]<class T>() {
      apply(Quadratic<T>{{}, call.skips_nan, call.is_linear}, plan, context);
    });
  }
  with_wide_type(HalvesAnd<float, Complex128, double>{}, call.dtype, [&]<class T>() {
    if (call.kind == MapCall::Quotient || call.kind == MapCall::Share)
      return apply(Quotient<T>{{}, call.kind == MapCall::Share}, plan, context);
    if constexpr (!is_double_precision<T>) {
      if (call.kind == MapCall::MultipleOfMask) return apply(MultipleOfMask<T>{}, plan, context);
    }
    if (call.kind == MapCall::CountedAffine)
      return apply(Weighed<Affine<T, 7>>{{{}, call.skips_nan, call.spread}}, plan, context);
    if (call.kind != MapCall::Affine) return apply(Multiple<T>{}, plan, context);
    apply(Weighed<Affine<T>>{{{}, call.skips_nan, call.spread}}, plan, context);
  });
}

}  // namespace dimwise::DIMWISE_TARGET
