#include "ops/engines.h"
#include "ops/map/call.h"
#include "ops/map/stencil.h"

namespace dimwise::DIMWISE_TARGET {

void run(const MapCall& call, const Plan& plan, Context& context) {
  with_wide_type(HalvesAnd<float, Complex128, double>{}, call.dtype, [&]<class T>() {
    switch (call.kind) {
      case MapCall::Quotient:
        return apply(Quotient<T>{}, plan, context);
      case MapCall::Affine:
        return apply(Affine<T>{}, plan, context);
      case MapCall::Softmax:
        return apply(Softmax<T>{}, plan, context);
    }
  });
}

}  // namespace dimwise::DIMWISE_TARGET
