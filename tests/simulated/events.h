// Tells the Python module of everything that the device is asked to do.
#pragma once

#include <cstdint>

namespace simulated {

// As in __init__.py, which says what the fields mean.
struct Event {
  const char* kind;
  const char* name;
  int64_t bytes_read = 0, bytes_written = 0, blocks = 0, shared_bytes = 0;
};

void report(const Event& event);

// Whether launches are counted and not run.
bool only_counts();

}  // namespace simulated
