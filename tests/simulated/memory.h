// The device's memory. It is one range of addresses, which is protected except during a launch.
#pragma once

#include <c10/core/Allocator.h>

namespace simulated {

inline constexpr c10::DeviceType kType = c10::DeviceType::PrivateUse1;

c10::Allocator* allocator();
bool is_device_memory(const void* address);

// Only one thread at a time has the memory open. Calls may nest.
void open_memory();
void close_memory();

struct OpenMemory {
  OpenMemory() { open_memory(); }
  OpenMemory(const OpenMemory&) = delete;
  ~OpenMemory() { close_memory(); }
};

}  // namespace simulated
