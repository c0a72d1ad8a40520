// The call for the maps that several families' derivatives share. maps.h lists their parameters.
#pragma once

#include "core/context.h"

namespace dimwise {

// How a map makes its coefficients from the saved statistics of a variance or a mean.
struct SpreadOptions {
  bool is_spread = false;  // If false, the map is given the coefficients themselves.
  bool takes_root = false;
  double count = 1, freedom = 1;  // These serve all slices if the map has no parameters for them.
  double correction = 0;          // The maps read this only if `is_analytic`.
  bool is_analytic = false;
  // With both kinds of weights, this asks for the gradient of the counts, not of the aweights.
  bool of_counts = false;
};

struct MapCall {
  enum Kind : uint8_t {
    Quotient,
    Share,
    Multiple,
    NarrowMultiple,
    Affine,
    CountedAffine,
    Quadratic,
    Narrowed
  };

  DType dtype;
  Kind kind;
  bool skips_nan = false;
  // Whether the map lacks terms: an affine map then has no slope, and a quadratic one has only c1.
  bool is_degenerate = false;
  SpreadOptions spread{};
  Narrowing narrowing{};     // only on a GPU
  double least_divisor = 0;  // If positive, a Quotient raises its divisor to this.
};

}  // namespace dimwise
