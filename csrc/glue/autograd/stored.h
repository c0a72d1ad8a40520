// Inductor keeps a 16-bit value in float32 until it is stored. A derivative that it fuses with the
// op before would see other numbers than the kernel did, and could not find a maximum among them.
#pragma once

#include "glue/call/meta.h"

namespace dimwise {

// Whether a compiler is recording the ops. It may compute a saved tensor again for backward, with
// other roundings, so a formula must not look there for a value that forward found.
bool is_being_traced();

// While a graph is traced, a 16-bit tensor goes through an op that no compiler sees into.
Tensor as_stored(const Tensor& tensor);

}  // namespace dimwise
