// The maps that several families' derivatives share. See maps.h for their parameters.
#pragma once

#include "core/context.h"

namespace dimwise {

// How the map of a variance's gradient makes its coefficients from the saved statistics.
struct SpreadOptions {
  bool is_spread = false;  // otherwise the map is given the coefficients themselves
  bool takes_root = false;
  double count = 1, freedom = 1;  // of every slice, unless the map is a CountedAffine
};

struct MapCall {
  enum Kind : uint8_t {
    Quotient,
    Share,
    Multiple,
    MultipleOfMask,
    Affine,
    CountedAffine,
    Quadratic
  };

  DType dtype;
  Kind kind;
  bool skips_nan = false;
  bool is_linear = false;  // a quadratic that has only c1
  SpreadOptions spread{};  // of an affine map
};

}  // namespace dimwise
