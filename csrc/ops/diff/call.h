// Differences of three tensors, laid end to end.
#pragma once

#include "core/context.h"

namespace dimwise {

struct DiffCall {
  static constexpr Slot kPrepended = input_slot(1), kAppended = input_slot(2);  // both optional

  DType dtype;
  int64_t order;
  int64_t prepended;     // the length of kPrepended
  int64_t length;        // the length of kInput
  bool negated = false;  // for an odd order
};

}  // namespace dimwise
