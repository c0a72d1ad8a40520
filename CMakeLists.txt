# Builds libdimwise, which registers the ops with torch's dispatcher, and the Python module.
# A C++ program can add_subdirectory() this and link the target `dimwise`.
cmake_minimum_required(VERSION 3.26)  # for C++20 in nvcc
project(dimwise VERSION 0.3.0 LANGUAGES CXX)

set(DIMWISE_TORCH_DIR "" CACHE PATH "The torch package's folder, or libtorch's")
set(DIMWISE_CUDA AUTO CACHE STRING "Build the CUDA kernels: AUTO, ON or OFF")
set(DIMWISE_KERNEL_CACHE "" CACHE STRING "A folder that keeps compiled kernels for later builds")
set(DIMWISE_PREBUILT "" CACHE PATH "The same, for kernels that are linked on another machine")
option(DIMWISE_PYTHON "Build the Python module" OFF)
option(DIMWISE_UNITY "Build faster from clean, but slower after a small change" ON)
option(DIMWISE_WERROR "Treat warnings as errors" OFF)

if(MSVC)
  message(FATAL_ERROR "dimwise needs GCC 12 or later, or Clang. MSVC is not supported.")
endif()
if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CUDA_FLAGS_RELEASE "-O1 -DNDEBUG")  # for the host's side of a launch, not for the kernels
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
endif()
if(CCACHE AND NOT CMAKE_CUDA_COMPILER_LAUNCHER)
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CCACHE})
endif()

include(cmake/torch.cmake)
include(cmake/families.cmake)

add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;$<$<BOOL:${DIMWISE_WERROR}>:-Werror>>")
# A switch on an enum of stats/table.h has no default, so that a forgotten case is an error.
add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Werror=switch>)
# A mask is a bool or a vector, so accumulators join them with `|`.
add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,Clang,AppleClang>:-Wno-bitwise-instead-of-logical>)

file(GLOB glue CONFIGURE_DEPENDS csrc/glue/*/*.cpp csrc/ops/*/*.cpp)
list(REMOVE_ITEM glue ${DIMWISE_KERNEL_SOURCES})
add_library(dimwise SHARED csrc/core/plan.cpp csrc/cpu/dispatch.cpp ${glue})
target_include_directories(dimwise INTERFACE csrc)
if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  # Calls within the library are direct, and can be inlined.
  target_compile_options(dimwise PRIVATE -fno-semantic-interposition)
  target_link_options(dimwise PRIVATE LINKER:-Bsymbolic-functions)
  # The key of torch's compile caches holds this hash of the library. See compile_cache.py.
  target_link_options(dimwise PRIVATE LINKER:--build-id)
endif()

# torch's headers take most of the time, so the files that see them are compiled as one. GCC then has
# to collect its garbage sooner, to stay well within 2 GB.
set_target_properties(dimwise PROPERTIES UNITY_BUILD ${DIMWISE_UNITY} UNITY_BUILD_MODE GROUP)
set_source_files_properties(${glue} PROPERTIES UNITY_GROUP glue)
target_compile_options(dimwise PRIVATE $<$<CXX_COMPILER_ID:GNU>:--param=ggc-min-expand=40>)
target_link_libraries(dimwise PUBLIC dimwise_torch)

include(cmake/cpu_kernels.cmake)
include(cmake/prebuilt.cmake)
include(cmake/instruction_sets.cmake)
set(for_avx2 -mavx2 -mfma -mf16c)
set(for_avx512 ${for_avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
# GCC 12 warns about the placeholders inside its own AVX-512 intrinsics.
list(APPEND for_avx512 $<$<CXX_COMPILER_ID:GNU>:-Wno-uninitialized -Wno-maybe-uninitialized>)
# GCC would copy a state 16 bytes at a time, and a whole register read after that has to wait. It would
# also fill the 16 registers with hoisted constants, and keep a running sum in memory.
list(APPEND for_avx2 $<$<CXX_COMPILER_ID:GNU>:-mmove-max=256 -mstore-max=256 -fira-loop-pressure>)
if(avx2 IN_LIST DIMWISE_BUILT_SETS)
  # Few processors lack AVX2, and this saves a third of their kernels' build.
  set(for_baseline $<$<CONFIG:Release>:-O1>)
endif()
foreach(isa ${DIMWISE_BUILT_SETS})
  dimwise_add_cpu_kernels(${isa} ${for_${isa}})
  dimwise_link_kernels(dimwise_${isa})
  set_property(SOURCE csrc/cpu/dispatch.cpp APPEND PROPERTY COMPILE_DEFINITIONS DIMWISE_WITH_${isa})
endforeach()

include(cmake/cuda.cmake)
if(DIMWISE_CUDA_FOUND)
  dimwise_lots(families families.cu 2 ${DIMWISE_KERNEL_SOURCES})
  add_library(dimwise_cuda OBJECT csrc/core/kernels.cpp ${families})
  target_compile_definitions(dimwise_cuda PRIVATE DIMWISE_TARGET=cuda DIMWISE_GPU)
  target_compile_options(dimwise_cuda PRIVATE
    "$<$<COMPILE_LANGUAGE:CUDA>:--fmad=false;--expt-relaxed-constexpr;--threads=0>")
  set_target_properties(dimwise_cuda PROPERTIES CUDA_STANDARD 20 CUDA_RUNTIME_LIBRARY Shared)
  # The CUDA runtime is the one that torch has loaded.
  set_target_properties(dimwise PROPERTIES CUDA_RUNTIME_LIBRARY Shared)
  string(REGEX MATCH "^[0-9]+\\.[0-9]+" nvcc_release ${CMAKE_CUDA_COMPILER_VERSION})
  dimwise_link_kernels(dimwise_cuda ${nvcc_release} ${CMAKE_CUDA_ARCHITECTURES} ${CMAKE_CUDA_FLAGS}
    ${CMAKE_CUDA_FLAGS_RELEASE})
  if(DIMWISE_PREBUILT OR DIMWISE_KERNEL_CACHE)  # CMake cannot tell that an archive holds CUDA
    find_package(CUDAToolkit REQUIRED)
    target_link_libraries(dimwise PRIVATE CUDA::cudart)
  endif()
  target_compile_definitions(dimwise PRIVATE
    DIMWISE_WITH_CUDA "DIMWISE_CUDA_ARCHITECTURES=\"${DIMWISE_CUDA_ARCHITECTURES}\"")
  target_include_directories(dimwise SYSTEM PRIVATE ${DIMWISE_CUDA_INCLUDE})
  dimwise_link_torch(dimwise PRIVATE c10_cuda)
endif()

if(DIMWISE_PYTHON)
  find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
  Python_add_library(_C MODULE WITH_SOABI
    csrc/python/module.cpp
    csrc/python/shortcut.cpp
    csrc/python/traits.cpp
    csrc/python/values.cpp)
  # torch's own copy of pybind11 comes first, where it ships one: the two must agree.
  target_include_directories(_C SYSTEM PRIVATE ${DIMWISE_TORCH_DIR}/include ${DIMWISE_PYBIND11_INCLUDE})
  dimwise_link_torch(_C PRIVATE torch_python)
  target_link_libraries(_C PRIVATE dimwise)
  # torch's libraries are loaded by the time that these are, so only libdimwise needs a path.
  set_target_properties(_C PROPERTIES
    CXX_VISIBILITY_PRESET hidden
    UNITY_BUILD ON
    INSTALL_RPATH $<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>)

  file(CONFIGURE OUTPUT build.json @ONLY CONTENT [[{
  "version": "@PROJECT_VERSION@",
  "torch": "@DIMWISE_TORCH_VERSION@",
  "compiler": "@CMAKE_CXX_COMPILER_ID@ @CMAKE_CXX_COMPILER_VERSION@",
  "cuda": "@DIMWISE_CUDA_STATE@"
}
]])
  install(TARGETS _C dimwise LIBRARY DESTINATION .)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/build.json DESTINATION .)
endif()
