# Sets DIMWISE_BUILT_SETS to the instruction sets whose kernels are to be built, the best first. Each
# takes minutes, so by default they are only those that this machine would use.
set(DIMWISE_INSTRUCTION_SETS native CACHE STRING "Build CPU kernels for this machine or any: native or all")
if(NOT DIMWISE_INSTRUCTION_SETS MATCHES "^(native|all)$")
  message(FATAL_ERROR "DIMWISE_INSTRUCTION_SETS must be native or all, but is '${DIMWISE_INSTRUCTION_SETS}'")
endif()

if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(DIMWISE_BUILT_SETS baseline)
elseif(DIMWISE_INSTRUCTION_SETS STREQUAL all OR CMAKE_CROSSCOMPILING OR DIMWISE_PREBUILT)
  set(DIMWISE_BUILT_SETS avx512 avx2 baseline)
else()
  try_run(status compiled NO_CACHE SOURCE_FROM_CONTENT probe.cpp [[
    #include <cstdio>
    #include "cpu/features.h"
    int main() {
      std::printf("%s", dimwise::has_avx512() ? "avx512;avx2" : dimwise::has_avx2() ? "avx2" : "baseline");
    }]]
    CMAKE_FLAGS -DINCLUDE_DIRECTORIES=${csrc}
    RUN_OUTPUT_STDOUT_VARIABLE DIMWISE_BUILT_SETS)
endif()
message(NOTICE "dimwise: the CPU kernels are built for ${DIMWISE_BUILT_SETS}")
