// The vmap rule that all ops with kernels share. The batch becomes a leading dim of every tensor
// argument, and the op treats it as one more dim to keep.
#pragma once

#include "glue/call/call.h"

namespace dimwise {

// Sets the function that returns the level of the vmap in progress. The Python module supplies it,
// because torch's C++ header for the stack of transforms needs a JSON library that torch does not
// ship. Every vmap starts in Python, so the module is always loaded by then.
void find_vmap_level_with(int64_t (*function)());

// The FuncTorchBatched kernel of `op`. It replaces the arguments on the stack by the results.
void batched_form(const Operator& op, Stack& stack);

}  // namespace dimwise
