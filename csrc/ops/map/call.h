// The maps that several families' derivatives share. See maps.h for their parameters.
#pragma once

#include "core/context.h"

namespace dimwise {

struct MapCall {
  enum Kind : uint8_t { Quotient, Multiple, MultipleOfMask, Affine, Quadratic };

  DType dtype;
  Kind kind;
  bool skips_nan = false;
  bool is_linear = false;  // a quadratic that has only c1
};

}  // namespace dimwise
