// What the files of _varying_ewm share on torch's side.
#pragma once

#include "glue/call/arguments.h"
#include "ops/varying_ewm/call.h"

namespace dimwise::varying {

VaryingEwmOptions options_of(const Arguments& call);

// The results and the carry, from linear recurrences on whole tensors.
Results by_recurrences(const Arguments& call);

}  // namespace dimwise::varying
