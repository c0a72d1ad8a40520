# The product's CUDA sources, compiled for the host on top of the emulator. Test equipment only.
cmake_minimum_required(VERSION 3.24)
project(dimwise_emulator LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
find_program(CMAKE_CXX_COMPILER_LAUNCHER ccache)
if(NOT CMAKE_CXX_COMPILER_LAUNCHER)
  unset(CMAKE_CXX_COMPILER_LAUNCHER CACHE)
endif()

include(../../cmake/families.cmake)
set(kernels ${DIMWISE_KERNEL_SOURCES})

add_library(emulator MODULE ${kernels} ${csrc}/core/kernels.cpp ${csrc}/core/plan.cpp
  diversion.cpp library.cpp simt.cpp)
target_include_directories(emulator PRIVATE ..)
target_compile_definitions(emulator PRIVATE DIMWISE_TARGET=emulated DIMWISE_GPU SIMT_COUNT_PATHS)
target_compile_options(emulator PRIVATE -O1 -Wall -Wextra -ffp-contract=off -fno-strict-aliasing -fno-semantic-interposition)
target_link_libraries(emulator PRIVATE ${CMAKE_DL_LIBS})
# A card fuses mul_add. So does ARM, but x86 has to be asked.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  target_compile_options(emulator PRIVATE -mfma)
endif()
set_source_files_properties(${kernels} library.cpp PROPERTIES COMPILE_OPTIONS "-include;emulator/platform.h")

# Tests and tools compile these themselves. They are here so that clang-tidy reads them.
add_library(linted OBJECT EXCLUDE_FROM_ALL look_back.cpp tracer.cpp)
target_include_directories(linted PRIVATE ..)
target_compile_definitions(linted PRIVATE DIMWISE_TARGET=emulated DIMWISE_GPU)
