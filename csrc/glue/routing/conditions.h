// Conditions that several routes share. Each takes the arguments of one of torch's calls, and helps
// to decide whether dimwise agrees with torch about it and has something to gain.
#pragma once

#include "glue/call/arguments.h"

namespace dimwise {

inline bool if_inexact(const Arguments& call) { return !is_integral(call.self().scalar_type()); }
inline bool if_not_bool(const Arguments& call) { return call.self().scalar_type() != at::kBool; }
inline bool if_real(const Arguments& call) {
  return !call.self().is_complex() && !at::isComplexType(call.dtype().value_or(at::kFloat));
}

// Whether a call is of a size at which torch's kernel may be the faster one. This matters where
// torch's result is exact too, so that only speed can be gained. Handing a call back to torch takes
// about a microsecond, so below `fewest` elements even a slower kernel of dimwise's is better.
inline bool torch_may_be_faster(const Tensor& self, int64_t fewest) {
  constexpr int64_t kOutgrowsTheCache = 1 << 22;
  return self.is_cpu() && fewest <= self.numel() && self.numel() < kOutgrowsTheCache;
}

// Whether torch's scalar scan is faster. Along rows and narrow columns it saves a transposition or
// a second pass. That wins while the scan is too small to share among threads, and also on larger
// scans if `gains_little` says that vectors hardly help.
inline bool is_plain_scan_faster(const Arguments& call, bool gains_little) {
  constexpr int64_t kFewest = 1 << 13, kSharedOut = 1 << 17, kWideColumns = 8;
  const Tensor& self = call.self();
  return torch_may_be_faster(self, kFewest) && (gains_little || self.numel() < kSharedOut) &&
         !call.dtype() && self.stride(call.integer("dim")) < kWideColumns;
}

// This condition is for ops whose results torch builds with `cat`, which preserves a channels-last
// layout.
inline bool if_channels_first(const Arguments& call) {
  return call.self().suggest_memory_format() == at::MemoryFormat::Contiguous;
}

}  // namespace dimwise
