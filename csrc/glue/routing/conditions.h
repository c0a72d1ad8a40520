// Conditions that several routes share: the calls for which dimwise agrees with torch.
#pragma once

#include "glue/call/arguments.h"

namespace dimwise {

inline bool if_inexact(const Arguments& call) { return !is_integral(call.self().scalar_type()); }
inline bool if_not_bool(const Arguments& call) { return call.self().scalar_type() != at::kBool; }
inline bool if_real(const Arguments& call) {
  return !call.self().is_complex() && !at::isComplexType(call.dtype().value_or(at::kFloat));
}

// For results that come out of torch's `cat`, which keeps channels last.
inline bool if_channels_first(const Arguments& call) {
  return call.self().suggest_memory_format() == at::MemoryFormat::Contiguous;
}

}  // namespace dimwise
