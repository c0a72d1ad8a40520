// Inductor keeps a 16-bit value in float32 until it is stored. A derivative that it fuses with the
// op before would see other numbers than the kernel did, and could not find a maximum among them.
#pragma once

#include "glue/call/meta.h"

namespace dimwise {

// While a graph is traced, a 16-bit tensor goes through an op that no compiler sees into.
Tensor as_stored(const Tensor& tensor);

}  // namespace dimwise
