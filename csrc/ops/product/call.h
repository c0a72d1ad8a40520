// The calls for products, running products and their gradients.
#pragma once

#include "core/context.h"
#include "core/scan_adjoint.h"

namespace dimwise {

struct ProductCall {
  DType dtype;
  bool skips_nan = false;
};

// The gradient of a product takes two passes: this reduction, and the map below. See others.h.
struct FactorsCall {
  DType dtype;
  bool skips_nan = false;
  bool gives_product = false;  // If false, the first result is the product's mantissa.
};

struct TimesOthersCall {
  DType dtype;
  bool skips_nan = false;
};

struct CumprodCall {
  DType dtype;
  ScanOptions options{};
};

// Gives the gradient of a running product on a GPU.
struct CumprodGradientCall {
  DType dtype;
  ScanAdjointOptions options;
};

}  // namespace dimwise
