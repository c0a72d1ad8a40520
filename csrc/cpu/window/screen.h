// Checks the steps of some lines against a Screen (core/window.h), before a dense loop takes them.
#pragma once

#include "core/window.h"
#include "cpu/memory/staged_lines.h"
#include "cpu/window/tiling.h"

namespace dimwise::DIMWISE_TARGET {

// Whether the strip's elements, which are float32 or float64, pass.
bool passes(const Screen& screen, DType dtype, const Strip& strip, StepRange steps, int64_t lanes);

// Remembers the steps that have passed, since windows read each step several times.
class ScreenedSteps {
 public:
  void clear() { passed_ = {0, 0}; }

  bool admit(const Screen& screen, DType dtype, const Strip* strips, int inputs, StepRange steps,
             int64_t lanes) {
    if (screen.admits_all()) return true;
    if (steps.begin > passed_.end || steps.end < passed_.begin)
      passed_ = {steps.begin, steps.begin};
    for (const StepRange fresh :
         {StepRange{steps.begin, passed_.begin}, {passed_.end, steps.end}}) {
      for (int k = 0; k < inputs && fresh.size() > 0; ++k) {
        if (!passes(screen, dtype, strips[k], fresh, lanes)) return false;
      }
    }
    passed_ = {min(passed_.begin, steps.begin), max(passed_.end, steps.end)};
    return true;
  }

 private:
  StepRange passed_{0, 0};
};

}  // namespace dimwise::DIMWISE_TARGET
