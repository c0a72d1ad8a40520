#include "core/entry_points.h"
#include "cuda/stencil/repeated.h"
#include "cuda/stencil/engine.h"

namespace dimwise::DIMWISE_TARGET {

void diff(const DiffCall& call, const Plan& plan, Context& context) {
  with_stencil(
      call, [&](const auto& stencil) { run_stencil(stencil, plan, context); },
      [&]<class T>() { repeated_diff<T>(call, plan, context); });
}

void gradient(const GradientCall& call, const Plan& plan, Context& context) {
  with_stencil(call, plan, [&](const auto& stencil) { run_stencil(stencil, plan, context); });
}

void map(const MapCall& call, const Plan& plan, Context& context) {
  with_stencil(call, [&](const auto& stencil) { run_stencil(stencil, plan, context); });
}

}  // namespace dimwise::DIMWISE_TARGET
