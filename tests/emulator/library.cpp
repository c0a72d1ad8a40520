// What the Python tests call, through ctypes.
#include <string>

#include "core/kernels.h"

namespace dimwise::DIMWISE_TARGET {
namespace {

std::string paths;

}  // namespace

bool record_path(const char* name) {
  paths.append(name).push_back('\n');
  return true;
}

extern "C" const Kernels* emulated_kernels() { return &kKernels; }
extern "C" const char* paths_reached() { return paths.c_str(); }

extern "C" void configure(uint64_t seed, bool real_tuning) {
  simt::follow(simt::drawn_from(seed));
  tuned_numbers = real_tuning ? kTuning : kSmallTuning;
}

}  // namespace dimwise::DIMWISE_TARGET
