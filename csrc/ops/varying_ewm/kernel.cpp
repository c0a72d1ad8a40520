// The kernel of a varying ewm: chooses the sums for its statistic, and runs the device's walk.
#ifdef DIMWISE_GPU
#include "ops/varying_ewm/walk_cuda.h"
#else
#include "ops/varying_ewm/walk_cpu.h"
#endif
#include "ops/varying_ewm/central.h"
#include "ops/varying_ewm/extreme.h"
#include "ops/varying_ewm/mean.h"
#include "ops/varying_ewm/sum.h"

namespace dimwise::DIMWISE_TARGET {

void run(const VaryingEwmCall& call, const Plan& plan, Context& context) {
  using namespace varying;
  const StateKind kind = row_of(call.options.statistic).state;
  if (call.options.statistic == Statistic::Sum) return walk<DecayedSum>(call, plan, context);
  if (kind == StateKind::Totals) return walk<DecayedMean>(call, plan, context);
  if (kind == StateKind::Extreme) return walk<ExtremeSoFar>(call, plan, context);
  kind == StateKind::Variance ? walk<VarianceSums>(call, plan, context)
                              : walk<CovarianceSums>(call, plan, context);
}

}  // namespace dimwise::DIMWISE_TARGET
