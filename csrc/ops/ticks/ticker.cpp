// Allocates a Ticker's memory, and launches its kernel.
#include "ops/ticks/ticker.h"

#include "glue/call/device.h"
#include "glue/call/planner.h"
#include "glue/forms/variants.h"
#include "ops/moving/call.h"

namespace dimwise {

bool Ticker::serves(int statistic, const Tensor& steps, int64_t window) {
  const StatisticRow& row = row_of(Statistic(statistic));
  const bool is_float = steps.scalar_type() == at::kFloat || steps.scalar_type() == at::kDouble;
  return BoundedCall::has_narrow_results(row.state) && !row.gives_int64() && is_float &&
         has_kernels(steps) && steps.numel() > 0 && window >= 2;
}

Ticker::Ticker(const Tensor& history, int statistic, int64_t window, double fewest, bool skips_nan,
               double correction) {
  TORCH_INTERNAL_ASSERT(serves(statistic, history, window) && history.size(0) <= window);
  call_.spec = {Statistic(statistic), to_dtype(history.scalar_type()), fewest, skips_nan,
                correction};
  call_.window = window, call_.lines = history.numel() / history.size(0);
  at::SymDimVector sizes(history.sym_sizes());
  sizes[0] = window;
  ring_ = allocate({sizes, history.scalar_type()}, history);
  states_ = allocate({{call_.state_bytes()}, at::kByte}, history);
  call_.ring = ring_.mutable_data_ptr(), call_.states = states_.mutable_data_ptr();
  run(history, nullptr);
}

Tensor Ticker::take(const Tensor& step) {
  check_storage("rolling", "input", step);
  TORCH_INTERNAL_ASSERT(step.numel() == call_.lines && step.dtype() == ring_.dtype() &&
                        step.device() == ring_.device());
  Tensor results = allocate({at::SymDimVector(step.sym_sizes()), step.scalar_type()}, step);
  run(step, results.mutable_data_ptr());
  return results;
}

void Ticker::run(const Tensor& steps, void* results) {
  const Tensor inputs = steps.resolve_neg().contiguous();
  call_.steps = inputs.numel() / call_.lines;
  call_.inputs = inputs.const_data_ptr(), call_.results = results;
  Device(inputs).run(call_, {});
  call_.seen += call_.steps;
}

}  // namespace dimwise
