// The call to the kernel that takes differences of any order along a line. The line is up to three
// tensors laid end to end: kPrepended, kInput and kAppended.
#pragma once

#include "core/context.h"

namespace dimwise {

struct DiffCall {
  static constexpr Slot kPrepended = input_slot(1), kAppended = input_slot(2);  // both optional

  DType dtype;
  int64_t order;
  int64_t prepended;     // the length of kPrepended
  int64_t length;        // the length of kInput
  bool negated = false;  // whether to negate the results; only for an odd order
};

}  // namespace dimwise
