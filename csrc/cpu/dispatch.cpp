// Reads the processor's features and the DIMWISE_ISA variable, and picks one build's kernels.
#include "cpu/dispatch.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <stdexcept>
#include <string>

#include "cpu/features.h"

namespace dimwise {

namespace baseline {
extern const Kernels kKernels;
}
namespace avx2 {
extern const Kernels kKernels;
}
namespace avx512 {
extern const Kernels kKernels;
}

namespace {

InstructionSet choose() {
  constexpr std::array<std::string_view, 3> kBestFirst{"avx512", "avx2", "baseline"};
  const char* setting = std::getenv("DIMWISE_ISA");
  const std::string_view limit = setting && *setting ? setting : kBestFirst.front();
  const auto* allowed = std::ranges::find(kBestFirst, limit);
  if (allowed == kBestFirst.end()) {
    throw std::invalid_argument("DIMWISE_ISA must be avx512, avx2 or baseline, but is '" +
                                std::string(limit) + "'");
  }
  const std::vector<InstructionSet> available = available_instruction_sets();
  const auto found = std::ranges::find_if(available, [&](const InstructionSet& set) {
    return std::find(allowed, kBestFirst.end(), set.name) != kBestFirst.end();
  });
  if (found != available.end()) return *found;
  const std::string cause = available.empty() ? "this processor has" : "DIMWISE_ISA allows";
  throw std::runtime_error(
      "this build of dimwise has no kernels for an instruction set that " + cause +
      ". Rebuild it on this machine, or with DIMWISE_INSTRUCTION_SETS=all for any");
}

}  // namespace

std::vector<InstructionSet> available_instruction_sets() {
  std::vector<InstructionSet> sets;
#ifdef DIMWISE_WITH_avx512
  if (has_avx512()) sets.push_back({"avx512", &avx512::kKernels});
#endif
#ifdef DIMWISE_WITH_avx2
  if (has_avx2()) sets.push_back({"avx2", &avx2::kKernels});
#endif
#ifdef DIMWISE_WITH_baseline
  sets.push_back({"baseline", &baseline::kKernels});
#endif
  return sets;
}

const InstructionSet& active_instruction_set() {
  static const InstructionSet chosen = choose();
  return chosen;
}

}  // namespace dimwise
