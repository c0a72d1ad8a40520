// What ffill and bfill share with their derivatives.
#pragma once

#include "glue/autograd/checkpoints.h"

namespace dimwise::fill {

// Infinite for None.
inline double limit_of(const Arguments& call) {
  if (call["limit"].isNone()) return HUGE_VAL;
  const int64_t limit = call.integer("limit");
  TORCH_CHECK_VALUE(limit > 0, call.name(), "(): limit must be at least 1, or None, but is ",
                    limit);
  return double(limit);
}

// A result carries the one before it on, or else is its own element. One that stays NaN is neither.
// Without a limit `filled` is not needed, since there is then nothing for such a one to carry.
inline Linearised linearised(const Tensor& x, const Tensor& filled) {
  const Tensor is_gap = x.isnan();
  return {filled.defined() ? is_gap & ~filled.isnan() : is_gap, ~is_gap};
}

inline Linearised linearise(const Arguments& call, const Line& line) {
  const Tensor x = call.self().detach();
  if (call["limit"].isNone()) return linearised(x, {});
  return linearised(x, invoke(line.reverse ? "bfill" : "ffill", {x, line.dim, call["limit"]})[0]);
}

}  // namespace dimwise::fill
