// The one rule for vmap: the batch becomes a leading dim of every tensor, which the op keeps.
#pragma once

#include "glue/call/call.h"

namespace dimwise {

// torch's header for its stack of transforms needs a JSON library that torch does not ship, so the
// level of the vmap in progress comes from Python, where every vmap starts.
void find_vmap_level_with(int64_t (*function)());

void batched_form(const Operator& op, Stack& stack);

}  // namespace dimwise
