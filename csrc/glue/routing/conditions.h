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
inline bool is_worth_handing_back(const Tensor& self) {
  return self.is_cpu() && self.numel() >= 1 << 17;
}

// For results that come out of torch's `cat`, which keeps channels last.
inline bool if_channels_first(const Arguments& call) {
  return call.self().suggest_memory_format() == at::MemoryFormat::Contiguous;
}

}  // namespace dimwise
