// Takes a source and a destination dtype, and returns the function that copies a strided run of
// elements from one to the other.
#pragma once

#include "cpu/memory/copy_loops.h"

namespace dimwise::DIMWISE_TARGET {

using RunCopier = void (*)(void* to, const void* from, const Loop& run, bool conjugated,
                           bool negated);

RunCopier run_copier(DType to, const Operand& from);

}  // namespace dimwise::DIMWISE_TARGET
