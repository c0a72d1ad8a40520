// Elementwise maps with parameters for each slice.
#pragma once

#include "core/context.h"
#include "glue/call/meta.h"

namespace dimwise {

// `parameters` are stacked along its first dim, and broadcast to self.
void run_map(Map op, at::ScalarType element, const Tensor& self, const Tensor& parameters,
             const Tensor& result);

}  // namespace dimwise
