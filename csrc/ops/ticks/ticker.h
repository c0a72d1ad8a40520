// Holds what rolling windows need to move on a step at a time. A State makes one from its last
// steps, and drops it at will. It works in place, and so is no op: nothing can trace or
// differentiate it.
#pragma once

#include "glue/call/meta.h"
#include "ops/ticks/call.h"

namespace dimwise {

class Ticker {
 public:
  // Whether there is a kernel for this statistic of such steps.
  static bool serves(int statistic, const Tensor& steps, int64_t window);

  // `history` has the last steps along its first dim.
  Ticker(const Tensor& history, int statistic, int64_t window, double fewest, bool skips_nan,
         double correction);

  // Returns the results for one more step, in that step's shape.
  Tensor take(const Tensor& step);
  // Step t, counted from the start of the history, is in row t % window.
  const Tensor& ring() const { return ring_; }

 private:
  void run(const Tensor& steps, void* results);

  TickCall call_{};
  Tensor ring_, states_;
};

}  // namespace dimwise
