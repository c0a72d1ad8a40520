// The call to the kernel that reduces each slice to the number of its nonzero elements, or to
// whether any or all of them are nonzero.
#pragma once

#include "core/context.h"

namespace dimwise {

struct CountCall {
  enum Question : uint8_t { HowMany, Any, All };

  DType dtype;
  Question question;
};

}  // namespace dimwise
