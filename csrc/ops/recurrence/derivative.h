// What the recurrence's formulas and its adjoint op share.
#pragma once

#include <ATen/ops/where.h>

#include "glue/autograd/checkpoints.h"

namespace dimwise {

enum RecurrenceArgument : uint8_t { kOfA, kOfB, kOfInitial };
inline constexpr const char* kRecurrenceArguments[] = {"a", "b", "initial"};

// Returns h[t-1] for each step, unrounded. It is the value that the step's factor multiplies.
inline Tensor previous_states(const Arguments& call, const Line& line) {
  const Tensor &a = call.tensor("a"), &initial = call.tensor("initial");
  const Tensor b = wide(expand_with(call.tensor("b"), a));
  if (!initial.defined()) return line.delayed(line.recur(a, b));
  return at::where(line.is_first(b), wide(as_one_step(initial, line.dim, b.dim())),
                   line.delayed(line.recur(a, b, initial)));
}

}  // namespace dimwise
