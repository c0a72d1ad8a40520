# The simulated device, which needs torch and nothing of the product. Test equipment only.
# Build it in a folder named `simulated` beside the emulator's library, where load() looks for it.
cmake_minimum_required(VERSION 3.24)
project(dimwise_simulated LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
find_program(CMAKE_CXX_COMPILER_LAUNCHER ccache)
if(NOT CMAKE_CXX_COMPILER_LAUNCHER)
  unset(CMAKE_CXX_COMPILER_LAUNCHER CACHE)
endif()

include(../../cmake/torch.cmake)

add_library(simulated MODULE backend.cpp events.cpp fallback.cpp memory.cpp stand_ins.cpp)
set_target_properties(simulated PROPERTIES UNITY_BUILD ON)
target_include_directories(simulated PRIVATE ..)
target_compile_options(simulated PRIVATE -Wall -Wextra)
target_link_libraries(simulated PRIVATE dimwise_torch ${CMAKE_DL_LIBS})
