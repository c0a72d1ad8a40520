// The kernel that turns the elements of whole slices into z-scores.
#ifdef DIMWISE_GPU
#include "cuda/map/engine.h"
#else
#include "cpu/map/engine.h"
#endif
#include "ops/zscore/call.h"
#include "ops/zscore/map.h"

namespace dimwise::DIMWISE_TARGET {

void run(const ZScoreCall& call, const Plan& plan, Context& context) {
  with_wide_type(Types<float, double>{}, call.dtype, [&]<class T>() {
    apply(ZScoreOfSlice<T>{{{}, call.filler}, call.correction, call.eps}, plan, context);
  });
}

}  // namespace dimwise::DIMWISE_TARGET
