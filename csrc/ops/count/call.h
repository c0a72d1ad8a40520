// Counts of the elements that are not 0.
#pragma once

#include "core/context.h"

namespace dimwise {

struct CountCall {
  enum Question : uint8_t { HowMany, Any, All };

  DType dtype;
  Question question;
};

}  // namespace dimwise
