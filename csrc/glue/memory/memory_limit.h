// Tells how much memory this process may use, which bounds the cache in large_results.cpp.
#pragma once

#include <cstddef>

namespace dimwise {

// Returns the size of physical memory in bytes, or the lowest limit of this process's cgroup and
// its ancestors if that is less.
size_t memory_limit();

}  // namespace dimwise
