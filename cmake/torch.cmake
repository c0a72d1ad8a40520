# Defines the target dimwise_torch from an installed torch. find_package(Torch) is not used: with a
# CUDA build of torch it demands the whole CUDA toolkit.

if(NOT DIMWISE_TORCH_DIR)
  find_package(Python REQUIRED COMPONENTS Interpreter)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c
      "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
    OUTPUT_VARIABLE DIMWISE_TORCH_DIR OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()

set(version_header ${DIMWISE_TORCH_DIR}/include/torch/headeronly/version.h)
if(NOT EXISTS ${version_header})
  message(FATAL_ERROR "dimwise needs torch 2.11 or later: install it, or set DIMWISE_TORCH_DIR.")
endif()
file(STRINGS ${version_header} version_lines REGEX "define TORCH_VERSION_(MAJOR|MINOR|PATCH) ")
string(REGEX MATCHALL "[0-9]+" version_parts "${version_lines}")
list(JOIN version_parts . DIMWISE_TORCH_VERSION)
if(DIMWISE_TORCH_VERSION VERSION_LESS 2.11)
  message(FATAL_ERROR "dimwise needs torch 2.11 or later, but found ${DIMWISE_TORCH_VERSION}.")
endif()

function(dimwise_link_torch target scope)
  foreach(library ${ARGN})
    target_link_libraries(${target} ${scope}
      ${DIMWISE_TORCH_DIR}/lib/lib${library}${CMAKE_SHARED_LIBRARY_SUFFIX})
  endforeach()
endfunction()

add_library(dimwise_torch INTERFACE)
target_include_directories(dimwise_torch SYSTEM INTERFACE
  ${DIMWISE_TORCH_DIR}/include ${DIMWISE_TORCH_DIR}/include/torch/csrc/api/include)
target_compile_features(dimwise_torch INTERFACE cxx_std_20)
dimwise_link_torch(dimwise_torch INTERFACE c10 torch_cpu)
