// The maps that several families' derivatives share. See maps.h for their parameters.
#pragma once

#include "core/context.h"

namespace dimwise {

// How the map of a variance's gradient makes its coefficients from the saved statistics.
struct SpreadOptions {
  bool is_spread = false;  // otherwise the map is given the coefficients themselves
  bool takes_root = false;
  bool is_plain = false;  // there are no weights, and no NaN is skipped
};

struct MapCall {
  enum Kind : uint8_t { Quotient, Share, Multiple, MultipleOfMask, Affine, Quadratic };

  DType dtype;
  Kind kind;
  bool skips_nan = false;
  bool is_linear = false;  // a quadratic that has only c1
  SpreadOptions spread{};  // of an affine map
};

}  // namespace dimwise
