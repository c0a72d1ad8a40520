// What ffill and bfill share with their derivatives: reading the limit from a call, and writing a
// fill as the linear recurrence that its tangents obey.
#pragma once

#include "glue/autograd/checkpoints.h"

namespace dimwise::fill {

// The checked `limit` argument, which is infinite for None.
inline double limit_of(const Arguments& call) {
  if (call["limit"].isNone()) return HUGE_VAL;
  const int64_t limit = call.integer("limit");
  TORCH_CHECK_VALUE(limit > 0, call.name(), "(): limit must be at least 1, or None, but is ",
                    limit);
  return double(limit);
}

// The recurrence dy[t] = a[t] dy[t-1] + scale[t] dx[t]: `a` is 1 where a NaN was filled, and
// `scale` is 1 where x is not NaN. `filled` is the fill's result. It may be undefined if there is
// no limit, since then only leading NaNs stay unfilled, and they have no tangent to carry on.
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
