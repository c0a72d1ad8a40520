// Products.
#pragma once

#include "core/context.h"

namespace dimwise {

struct ProductCall {
  DType dtype;
  bool skips_nan = false;
};

struct CumprodCall {
  DType dtype;
  ScanOptions options{};
};

}  // namespace dimwise
