// Reads the size of physical memory and the limits of cgroups, versions 1 and 2, and returns the
// lowest.
#include "glue/memory/memory_limit.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <string>

namespace dimwise {
namespace {

// Returns the lowest number that `file` has in `group` or in any ancestor. The root is included,
// because a container sees its own cgroup there, whatever path /proc gives.
size_t lowest_limit(const std::string& root, std::string group, const char* file) {
  for (size_t lowest = SIZE_MAX;; group.erase(group.rfind('/'))) {
    if (size_t limit = 0; std::ifstream(root + group + '/' + file) >> limit)
      lowest = std::min(limit, lowest);
    if (!group.starts_with('/')) return lowest;
  }
}

}  // namespace

size_t memory_limit() {
  size_t limit = size_t(sysconf(_SC_PHYS_PAGES)) * size_t(sysconf(_SC_PAGESIZE));
  std::ifstream groups("/proc/self/cgroup");
  for (std::string number, controllers, group; getline(groups, number, ':') &&
                                               getline(groups, controllers, ':') &&
                                               getline(groups, group);) {
    if (controllers == "memory")  // version 1
      limit =
          std::min(lowest_limit("/sys/fs/cgroup/memory", group, "memory.limit_in_bytes"), limit);
    if (!controllers.empty()) continue;
    for (const char* file : {"memory.max", "memory.high"})
      limit = std::min(lowest_limit("/sys/fs/cgroup", group, file), limit);
  }
  return limit;
}

}  // namespace dimwise
