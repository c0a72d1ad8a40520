# One build of the CPU kernels, as the object library dimwise_<isa>. Further arguments are flags.
# The kernels get no torch include path, so they cannot come to depend on it.
function(dimwise_add_cpu_kernels isa)
  file(GLOB engines CONFIGURE_DEPENDS ${csrc}/cpu/*/*.cpp)
  dimwise_lots(engines engines.cpp 1 ${csrc}/core/kernels.cpp ${csrc}/cpu/threads.cpp ${engines})
  dimwise_lots(families families.cpp 2 ${DIMWISE_KERNEL_SOURCES})
  add_library(dimwise_${isa} OBJECT ${families} ${engines})
  set_source_files_properties(${families} PROPERTIES
    COMPILE_DEFINITIONS DIMWISE_ALL_FLATTENED)  # every loop in them is a DIMWISE_HOT_LOOP
  target_compile_definitions(dimwise_${isa} PRIVATE DIMWISE_TARGET=${isa})
  # No contraction: the arithmetic says where it wants a fused multiply-add, and its two-sums need the
  # rest left alone. No strict aliasing: lanes and elements are moved about as plain words.
  target_compile_options(dimwise_${isa} PRIVATE
    -ffp-contract=off -fno-math-errno -fno-strict-aliasing -fvisibility=hidden ${ARGN})
  # A caller's stack may have only 128 KiB.
  target_compile_options(dimwise_${isa} PRIVATE -Wframe-larger-than=40000)
endfunction()
