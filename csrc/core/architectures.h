// Which cards a build of the CUDA kernels can run on.
#pragma once

#include <sstream>
#include <string>

namespace dimwise {

// `built` is in CMake's spelling, as in "80-real 90-real 90-virtual", and `capability` is 86 for
// 8.6. Machine code runs on later cards of its generation, and PTX on all later ones.
inline bool runs_on_card(const std::string& built, int capability, bool driver_reads_ptx) {
  std::istringstream entries(built);
  std::string kind;
  for (int target = 0; entries >> target >> kind;) {
    if (capability < target) continue;
    if (kind == "-virtual" ? driver_reads_ptx : capability / 10 == target / 10) return true;
  }
  return false;
}

}  // namespace dimwise
