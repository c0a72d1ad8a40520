// Makes a compiled derivative see the same 16-bit values as the forward kernel. Inductor keeps a
// 16-bit value in float32 until it is stored. A derivative that it fuses with the preceding op
// would see unrounded numbers, and could not find the saved maximum among them, for example.
#pragma once

#include "glue/call/meta.h"

namespace dimwise {

// Whether a compiler is recording the ops. It may recompute a saved tensor for backward with other
// roundings, so a formula must not search such a tensor for a value that forward found.
bool is_being_traced();

// While a graph is traced, this passes a 16-bit tensor through an opaque op, which forces the
// compiler to store it. Otherwise it returns the tensor as it is.
Tensor as_stored(const Tensor& tensor);

}  // namespace dimwise
