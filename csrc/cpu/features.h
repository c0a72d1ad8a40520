// Asks the processor which builds of the kernels it can run. The build asks this too.
#pragma once

namespace dimwise {

#ifdef __x86_64__
// F16C is not tested: every processor with AVX2 has it, and older Clangs cannot ask about it.
inline bool has_avx2() { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }

inline bool has_avx512() {
  return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
         __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
}
#endif

}  // namespace dimwise
