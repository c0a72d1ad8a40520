# cmake -S examples/cpp -B build/cpp-example && cmake --build build/cpp-example
# It uses the torch that Python finds, or the libtorch in -DDIMWISE_TORCH_DIR=...
cmake_minimum_required(VERSION 3.26)
project(variance LANGUAGES CXX)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

add_subdirectory(../.. dimwise)

add_executable(variance variance.cpp)
target_link_libraries(variance PRIVATE dimwise)
