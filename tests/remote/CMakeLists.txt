# The CPU kernels as a program without torch, for any compiler and flags. Test equipment only.
cmake_minimum_required(VERSION 3.24)
project(dimwise_server LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
include(../../cmake/cpu_kernels.cmake)
include(../../cmake/families.cmake)
include_directories(..)

dimwise_add_cpu_kernels(served)
add_executable(server server.cpp ../../csrc/core/plan.cpp)
target_compile_definitions(server PRIVATE DIMWISE_TARGET=served)
target_link_libraries(server PRIVATE dimwise_served pthread)
