#pragma once

#include <cstddef>

namespace dimwise {

// The machine's memory, or the lowest limit of this process's cgroup and of those above it.
size_t memory_limit();

}  // namespace dimwise
