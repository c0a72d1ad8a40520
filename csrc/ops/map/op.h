// Elementwise maps with parameters for each slice.
#pragma once

#include "glue/call/meta.h"
#include "ops/map/call.h"

namespace dimwise {

// `parameters` are stacked along its first dim, and broadcast to self.
void run_map(MapCall::Kind kind, at::ScalarType element, const Tensor& self,
             const Tensor& parameters, const Tensor& result);

}  // namespace dimwise
