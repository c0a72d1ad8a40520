// Products.
#pragma once

#include "core/context.h"
#include "core/scan_adjoint.h"

namespace dimwise {

struct ProductCall {
  DType dtype;
  bool skips_nan = false;
};

// The two passes of its gradient, a reduction and a map. See others.h.
struct FactorsCall {
  DType dtype;
  bool skips_nan = false;
  bool gives_product = false;  // and not its mantissa, as the first result
};

struct TimesOthersCall {
  DType dtype;
  bool skips_nan = false;
};

struct CumprodCall {
  DType dtype;
  ScanOptions options{};
};

// Its gradient, on a GPU.
struct CumprodGradientCall {
  DType dtype;
  ScanAdjointOptions options;
};

}  // namespace dimwise
