// What the Python tests call, through ctypes.
#include <string>

#include "core/kernels.h"

namespace dimwise::DIMWISE_TARGET {
namespace {

std::string paths;

// A card cannot read the memory of the host, but the emulator could. Measuring launches nothing.
template <class Call>
void on_device_memory(const Call& call, const Plan& plan, Context& context) {
  for (const Operand& operand : plan.operands) {
    if (operand.data && plan.phase != Phase::Measure &&
        !simt::monitor->is_device_memory(operand.data))
      throw std::runtime_error("a kernel was given an operand in the host's memory");
  }
  kKernels(call, plan, context);
}

constexpr Kernels kMonitored = []<class... Call>(Types<Call...>) {
  return Kernels{Kernel<Call>{on_device_memory<Call>}...};
}(Calls{});

}  // namespace

bool record_path(const char* name) {
  paths.append(name).push_back('\n');
  return true;
}

extern "C" const Kernels* emulated_kernels() { return &kKernels; }
extern "C" const Kernels* monitored_kernels(const simt::Monitor* monitor) {
  simt::monitor = monitor;
  return &kMonitored;
}
extern "C" const char* paths_reached() { return paths.c_str(); }

extern "C" void configure(uint64_t seed, bool real_tuning) {
  simt::follow(simt::drawn_from(seed));
  tuned_numbers = real_tuning ? kTuning : kSmallTuning;
}

}  // namespace dimwise::DIMWISE_TARGET
