// Conditions that several routes share: the calls for which dimwise agrees with torch.
#pragma once

#include "glue/call/arguments.h"

namespace dimwise {

inline bool if_inexact(const Arguments& call) { return !is_integral(call.self().scalar_type()); }
inline bool if_not_bool(const Arguments& call) { return call.self().scalar_type() != at::kBool; }
inline bool if_real(const Arguments& call) {
  return !call.self().is_complex() && !at::isComplexType(call.dtype().value_or(at::kFloat));
}

// Where torch's result is exact too, only speed can be gained. On the CPU that takes a tensor large
// enough to pay for a plan, and one that outgrows the cache if torch's own loop is as good.
inline constexpr int64_t kPaysForAPlan = 1 << 17, kOutgrowsTheCache = 1 << 22;

template <int64_t Fewest = kPaysForAPlan>
bool if_large(const Arguments& call) {
  return !call.self().is_cpu() || call.self().numel() >= Fewest;
}
// For sums and products, which are exact in integers.
inline bool if_large_or_rounded(const Arguments& call) {
  return if_large(call) || if_inexact(call) || !is_integral(call.dtype().value_or(at::kLong));
}
// Narrow integers have to be widened for a kernel that gives indices, and torch's does without.
inline bool if_large_and_wide(const Arguments& call) {
  return if_large(call) &&
         (if_inexact(call) || !call.self().is_cpu() || call.self().element_size() == 8);
}

// For results that come out of torch's `cat`, which keeps channels last.
inline bool if_channels_first(const Arguments& call) {
  return call.self().suggest_memory_format() == at::MemoryFormat::Contiguous;
}

}  // namespace dimwise
