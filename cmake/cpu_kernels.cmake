# One build of the CPU kernels, as the object library dimwise_<isa>. Further arguments are flags.
# The kernels get no torch include path, so they cannot come to depend on it.
function(dimwise_add_cpu_kernels isa)
  cmake_path(SET csrc NORMALIZE ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../csrc)
  add_library(dimwise_${isa} OBJECT
    ${csrc}/core/entry_points.cpp
    ${csrc}/cpu/box.cpp
    ${csrc}/cpu/cast.cpp
    ${csrc}/cpu/reduce.cpp
    ${csrc}/cpu/reduce_tiles.cpp
    ${csrc}/cpu/relay.cpp
    ${csrc}/cpu/scan.cpp
    ${csrc}/cpu/stage.cpp
    ${csrc}/cpu/stencil.cpp
    ${csrc}/cpu/streaming.cpp
    ${csrc}/cpu/workspace.cpp)
  target_compile_definitions(dimwise_${isa} PRIVATE DIMWISE_TARGET=${isa})
  # No contraction: csrc/math says where it wants a fused multiply-add, and its two-sums need the
  # rest left alone. No strict aliasing: lanes and elements are moved about as plain words.
  target_compile_options(dimwise_${isa} PRIVATE
    -ffp-contract=off -fno-math-errno -fno-strict-aliasing -fvisibility=hidden ${ARGN})
  # A caller's stack may have only 128 KiB.
  target_compile_options(dimwise_${isa} PRIVATE -Wframe-larger-than=40000)
endfunction()
