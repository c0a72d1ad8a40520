// Picks the shared map that a call names, and the engine that runs it.
#include "ops/engines.h"
#include "ops/map/call.h"
#include "ops/map/maps.h"

#ifdef DIMWISE_GPU
#include "cuda/map/strided.h"
#endif

namespace dimwise::DIMWISE_TARGET {

void run(const MapCall& call, const Plan& plan, Context& context) {
  const MapSettings settings{call.skips_nan, call.is_degenerate, call.spread};
#ifdef DIMWISE_GPU
  if (needs_strided_engine(plan, call.narrowing)) {
    return with_wide_type(WideTypes{}, call.dtype, [&]<class T>() {
      const auto run_map = [&](const auto& map) {
        apply_strided(map, call.narrowing, plan, context);
      };
      if (call.kind == MapCall::Narrowed) return run_map(Identity<ComputeType<T>>{});
      if (call.kind == MapCall::Quadratic) return run_map(Quadratic<T>{{}, settings});
      run_map(CountedAffine<T>{{{}, settings}});
    });
  }
#endif
  if (call.kind == MapCall::Quadratic) {
    return with_wide_type(WideTypes{}, call.dtype,
                          [&]<class T>() { apply(Quadratic<T>{{}, settings}, plan, context); });
  }
  with_wide_type(HalvesAnd<float, Complex128, double>{}, call.dtype, [&]<class T>() {
    if (call.kind == MapCall::Quotient || call.kind == MapCall::Share)
      return apply(Quotient<T>{{}, call.kind == MapCall::Share, call.least_divisor}, plan, context);
    if constexpr (!is_double_precision<T>) {
      if (call.kind == MapCall::NarrowMultiple) return apply(NarrowMultiple<T>{}, plan, context);
    }
    if (call.kind == MapCall::CountedAffine)
      return apply(CountedAffine<T>{{{}, settings}}, plan, context);
    if (call.kind != MapCall::Affine) return apply(Multiple<T>{}, plan, context);
    apply(TimesWeight<Affine<T>>{{{}, settings}}, plan, context);
  });
}

}  // namespace dimwise::DIMWISE_TARGET
