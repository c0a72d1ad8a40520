// Conditions that several routes share: the calls for which dimwise agrees with torch.
#pragma once

#include "glue/call/arguments.h"

namespace dimwise {

inline bool if_inexact(const Arguments& call) { return !is_integral(call.self().scalar_type()); }
inline bool if_not_bool(const Arguments& call) { return call.self().scalar_type() != at::kBool; }
inline bool if_real(const Arguments& call) {
  return !call.self().is_complex() && !at::isComplexType(call.dtype().value_or(at::kFloat));
}

// Where torch's result is exact too, only speed can be gained. But handing a call back takes about
// a microsecond, so a small one is better served even by a slower kernel.
inline bool is_worth_handing_back(const Tensor& self, int64_t fewest) {
  constexpr int64_t kOutgrowsTheCache = 1 << 22;
  return self.is_cpu() && fewest <= self.numel() && self.numel() < kOutgrowsTheCache;
}

// Along rows and narrow columns, torch's plain loop saves a transposition or a second pass. That
// decides while a scan is too small to share out, and for longer if vectors gain it little.
inline bool is_plain_scan_faster(const Arguments& call, bool gains_little) {
  constexpr int64_t kFewest = 1 << 13, kSharedOut = 1 << 17, kWideColumns = 8;
  const Tensor& self = call.self();
  return is_worth_handing_back(self, kFewest) && (gains_little || self.numel() < kSharedOut) &&
         !call.dtype() && self.stride(call.integer("dim")) < kWideColumns;
}

// For results that come out of torch's `cat`, which keeps channels last.
inline bool if_channels_first(const Arguments& call) {
  return call.self().suggest_memory_format() == at::MemoryFormat::Contiguous;
}

}  // namespace dimwise
