// Copies of one run of elements, from any dtype to any other.
#pragma once

#include "cpu/memory/copy_loops.h"

namespace dimwise::DIMWISE_TARGET {

using RunCopier = void (*)(void* to, const void* from, const Loop& run, bool conjugated,
                           bool negated);

RunCopier run_copier(DType to, const Operand& from);

}  // namespace dimwise::DIMWISE_TARGET
