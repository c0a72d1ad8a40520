// Reads the processor's features and the DIMWISE_ISA variable, and picks one build's kernels.
#include "cpu/dispatch.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <stdexcept>
#include <string>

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
  return *std::ranges::find_if(available, [&](const InstructionSet& set) {
    return std::find(allowed, kBestFirst.end(), set.name) != kBestFirst.end();
  });
}

}  // namespace

std::vector<InstructionSet> available_instruction_sets() {
  std::vector<InstructionSet> sets;
#ifdef __x86_64__
  // F16C is not tested: every processor with AVX2 has it, and older Clangs cannot ask about it.
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
      sets.push_back({"avx512", &avx512::kKernels});
    }
    sets.push_back({"avx2", &avx2::kKernels});
  }
#endif
  sets.push_back({"baseline", &baseline::kKernels});
  return sets;
}

const InstructionSet& active_instruction_set() {
  static const InstructionSet chosen = choose();
  return chosen;
}

}  // namespace dimwise
