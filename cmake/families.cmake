# Every folder of csrc/ops is a family of ops, and no list names them. This finds their kernels, as
# DIMWISE_KERNEL_SOURCES, and writes calls.h, which lists each struct in a call.h that ends in Call.
cmake_path(SET csrc NORMALIZE ${CMAKE_CURRENT_LIST_DIR}/../csrc)
set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
file(GLOB DIMWISE_KERNEL_SOURCES CONFIGURE_DEPENDS ${csrc}/ops/*/kernel.cpp)

file(GLOB headers CONFIGURE_DEPENDS RELATIVE ${csrc} ${csrc}/ops/*/call.h)
set(calls "")
foreach(header ${headers})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${csrc}/${header})
  file(STRINGS ${csrc}/${header} lines REGEX "^struct [A-Za-z]+Call {")
  list(TRANSFORM lines REPLACE "^struct ([A-Za-z]+).*" "\\1")
  list(APPEND calls ${lines})
endforeach()
list(JOIN headers "\"\n#include \"" includes)
list(JOIN calls ", " types)
list(JOIN calls ") X(" each)
file(CONFIGURE OUTPUT ${generated}/calls.h @ONLY CONTENT [[
#pragma once

#include "@includes@"

#define DIMWISE_EACH_CALL(X) X(@each@)

namespace dimwise {
using Calls = Types<@types@>;
}
]])
include_directories(${csrc} ${generated})

# Writes files like `name` that include the further arguments, and lists them in `out`. What sources
# share is compiled once in a lot, so with DIMWISE_UNITY there are `count`, and otherwise one each.
# CMake's own unity build would not do: to it, a file has only one language.
function(dimwise_lots out name count)
  set(lots "")
  set(next 0)
  foreach(source ${ARGN})
    string(REPLACE . _${next}. lot ${name})
    cmake_path(RELATIVE_PATH source BASE_DIRECTORY ${csrc})
    string(APPEND ${lot} "#include \"${source}\"  // NOLINT(bugprone-suspicious-include)\n")
    list(APPEND lots ${lot})
    math(EXPR next "${next} + 1")
    if(DIMWISE_UNITY AND next EQUAL count)
      set(next 0)
    endif()
  endforeach()
  list(REMOVE_DUPLICATES lots)
  foreach(lot ${lots})
    file(CONFIGURE OUTPUT ${generated}/${lot} CONTENT "${${lot}}")
  endforeach()
  list(TRANSFORM lots PREPEND ${generated}/)
  set(${out} ${lots} PARENT_SCOPE)
endfunction()
