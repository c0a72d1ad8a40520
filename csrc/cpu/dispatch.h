// The CPU kernels are built once for each instruction set. These functions say which builds this
// processor can run, and which one is in use.
#pragma once

#include <string_view>
#include <vector>

#include "core/kernels.h"

namespace dimwise {

struct InstructionSet {
  std::string_view name;
  const Kernels* kernels;
};

// Returns the instruction sets that were built and that this processor supports, the best first.
std::vector<InstructionSet> available_instruction_sets();

// Returns the best available instruction set that is not above the one that DIMWISE_ISA names.
// Throws if that name is unknown, or if there is no such set.
const InstructionSet& active_instruction_set();

}  // namespace dimwise
