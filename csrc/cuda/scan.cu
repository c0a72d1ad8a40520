#include "core/entry_points.h"
#include "cuda/scan/engine.h"

namespace dimwise::DIMWISE_TARGET {

void scan(const ScanCall& call, const Plan& plan, Context& context) {
  with_scanner(call, plan, [&](const auto& scanner) { run_scanner(scanner, call, plan, context); });
}

}  // namespace dimwise::DIMWISE_TARGET
