// Elementwise maps with parameters for each slice.
#pragma once

#include "core/context.h"

namespace dimwise {

// The parameters are stacked along a dim that has length 1 for the other operands.
inline constexpr Slot kMapParameters = input_slot(1);

struct MapCall {
  enum Kind : uint8_t { Quotient, Affine, Softmax };

  Kind kind;
  DType dtype;
};

}  // namespace dimwise
