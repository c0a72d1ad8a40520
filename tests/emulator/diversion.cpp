// For tools/cuda_budget: hands each launch to the caller, in place of running it.
#include <dlfcn.h>

#include "cuda/platform.h"

namespace dimwise::DIMWISE_TARGET {

// Null ends the diversion.
extern "C" void divert_launches(Diversion receiver) { diversion = receiver; }

extern "C" const char* symbol_of(const void* kernel) {
  Dl_info found{};
  dladdr(kernel, &found);
  return found.dli_sname;
}

}  // namespace dimwise::DIMWISE_TARGET
