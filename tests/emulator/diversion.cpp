// For tools/cuda_budget: kernels that plan as on a card, and hand each launch to the caller.
#include <dlfcn.h>

#include "core/kernels.h"
#include "cuda/platform.h"
#include "emulator/scratch.h"

namespace dimwise::DIMWISE_TARGET {
namespace {

// The caller runs only some blocks, and what the others leave unwritten must not vary.
template <class Call>
void with_zeroed_scratch(const Call& call, const Plan& plan, Context& /*torch's*/) {
  Scratch scratch;
  kKernels(call, plan, scratch);
}

constexpr Kernels kDiverted = []<class... Call>(Types<Call...>) {
  return Kernels{Kernel<Call>{with_zeroed_scratch<Call>}...};
}(Calls{});

}  // namespace

extern "C" const Kernels* kernels_diverted_to(Diversion receiver) {
  diversion = receiver;
  tuned_numbers = kTuning;
  return &kDiverted;
}

extern "C" const char* symbol_of(const void* kernel) {
  Dl_info found{};
  dladdr(kernel, &found);
  return found.dli_sname;
}

}  // namespace dimwise::DIMWISE_TARGET
