// Chooses the build of the CPU kernels that this processor can run.
#pragma once

#include <string_view>
#include <vector>

#include "core/kernels.h"

namespace dimwise {

struct InstructionSet {
  std::string_view name;
  const Kernels* kernels;
};

// Those that this processor has, the best first.
std::vector<InstructionSet> available_instruction_sets();

// The best one, or a lower one if DIMWISE_ISA names it. Throws on a name that is not known.
const InstructionSet& active_instruction_set();

}  // namespace dimwise
