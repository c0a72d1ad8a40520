#include "core/entry_points.h"
#include "cuda/reduce/engine.h"
#include "math/reducers.h"

namespace dimwise::DIMWISE_TARGET {

void reduce(const ReduceCall& call, const Plan& plan, Context& context) {
  with_reducer<OrderedTypes>(call, plan,
                             [&](const auto& reducer) { run_reducer(reducer, plan, context); });
}

}  // namespace dimwise::DIMWISE_TARGET
