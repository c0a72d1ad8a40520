# Kernels see no torch header, so once compiled they serve any torch. Each build of them is kept as
# an archive, whose name holds a hash of what it is made from, and a hash of the archive itself. So
# neither a stale one nor a damaged one is ever linked.
#
#   DIMWISE_KERNEL_CACHE   keeps a few of each, for the compilers that made them
#   DIMWISE_PREBUILT       keeps one, to be linked on another machine, whatever its compilers

# Hashes a target's flags, its sources, and every header of ours that they reach.
function(dimwise_fingerprint target out)
  string(TOUPPER "${CMAKE_BUILD_TYPE}" type)
  # CMake keeps the words after the first in CXX apart from the other flags. Those before the first
  # flag name the compiler, as in CXX="ccache g++".
  string(REGEX MATCH "(^| )[-@].*" flags_in_cxx "${CMAKE_CXX_COMPILER_ARG1}")
  set(recipe ${CMAKE_SYSTEM_NAME} ${CMAKE_SYSTEM_PROCESSOR} ${CMAKE_BUILD_TYPE}
    ${flags_in_cxx} ${CMAKE_CXX_FLAGS} ${CMAKE_CXX_FLAGS_${type}} ${ARGN})
  foreach(property COMPILE_DEFINITIONS COMPILE_OPTIONS CXX_STANDARD)
    get_target_property(value ${target} ${property})
    list(APPEND recipe ${value})
  endforeach()
  string(REPLACE " " ";" recipe "${recipe}")
  list(FILTER recipe EXCLUDE REGEX "(^|:)-W[a-z][a-z]")  # warnings change no code

  get_target_property(pending ${target} SOURCES)
  set(seen "")
  set(manifest "")
  while(pending)
    list(POP_FRONT pending file)
    cmake_path(ABSOLUTE_PATH file)
    if(EXISTS ${file} AND NOT file IN_LIST seen)
      list(APPEND seen ${file})
      file(SHA256 ${file} hash)
      list(APPEND recipe ${hash})
      string(APPEND manifest "${hash} ${file}\n")
      file(STRINGS ${file} headers REGEX "^ *# *include \"")
      list(TRANSFORM headers REPLACE "^[^\"]*\"([^\"]*)\".*" "\\1")
      cmake_path(GET file PARENT_PATH folder)
      foreach(header ${headers})
        list(APPEND pending ${folder}/${header} csrc/${header})
      endforeach()
    endif()
  endwhile()
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${seen})
  file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/${target}.sources "${manifest}")
  string(SHA1 hash "${recipe}")
  set(${out} ${hash} PARENT_SCOPE)
endfunction()

# What else decides the code on this machine.
function(dimwise_compilers target out)
  separate_arguments(rest_of_cxx UNIX_COMMAND "${CMAKE_CXX_COMPILER_ARG1}")
  separate_arguments(flags UNIX_COMMAND "${CMAKE_CXX_FLAGS}")
  set(cxx ${CMAKE_CXX_COMPILER} ${rest_of_cxx})
  execute_process(COMMAND ${cxx} --version OUTPUT_VARIABLE banners ERROR_QUIET)
  # The predefined macros show what -march=native means on this processor, and flags such as
  # -ffast-math that a wrapper script adds.
  execute_process(COMMAND ${cxx} ${flags} -dM -E -x c++ /dev/null OUTPUT_VARIABLE macros ERROR_QUIET)
  string(APPEND banners "${macros}")
  get_target_property(sources ${target} SOURCES)
  if(sources MATCHES "\\.cu(;|$)")
    foreach(compiler ${CMAKE_CUDA_COMPILER} ${CMAKE_CUDA_HOST_COMPILER})
      execute_process(COMMAND ${compiler} --version OUTPUT_VARIABLE banner ERROR_QUIET)
      string(APPEND banners "${banner}")
    endforeach()
    string(APPEND banners "$ENV{NVCC_PREPEND_FLAGS} $ENV{NVCC_APPEND_FLAGS} $ENV{NVCC_CCBIN}")
  endif()
  string(SHA1 hash "${banners}")
  set(${out} ${hash} PARENT_SCOPE)
endfunction()

# Copies a sound archive whose path starts with `stem` to `own`, where no other build can remove it.
function(dimwise_fetch_archive stem own found_out)
  set(${found_out} OFF PARENT_SCOPE)
  file(GLOB archives ${stem}-*.a)
  foreach(archive ${archives})
    file(COPY_FILE ${archive} ${own} ONLY_IF_DIFFERENT RESULT failure)
    if(NOT failure)
      file(SHA1 ${own} contents)
      if(archive STREQUAL "${stem}-${contents}.a")
        execute_process(COMMAND ${CMAKE_COMMAND} -E touch_nocreate ${archive} OUTPUT_QUIET ERROR_QUIET)
        set(${found_out} ON PARENT_SCOPE)
        return()
      endif()
    endif()
    message(NOTICE "dimwise: ${archive} is damaged, and is not used")
  endforeach()
endfunction()

# Links a finished object library of kernels into dimwise. Further arguments join its fingerprint.
function(dimwise_link_kernels target)
  if(DIMWISE_PREBUILT)
    set(folder ${DIMWISE_PREBUILT})
    set(compilers "")
    set(most 1)
  elseif(DIMWISE_KERNEL_CACHE)
    set(folder ${DIMWISE_KERNEL_CACHE})
    dimwise_compilers(${target} compilers)
    set(most 4)
  else()
    target_link_libraries(dimwise PRIVATE ${target})
    return()
  endif()
  cmake_path(ABSOLUTE_PATH folder NORMALIZE)
  dimwise_fingerprint(${target} hash ${ARGN} ${compilers})
  cmake_path(APPEND folder lib${target} OUTPUT_VARIABLE family)

  set(own ${CMAKE_CURRENT_BINARY_DIR}/lib${target}-fetched.a)
  dimwise_fetch_archive(${family}-${hash} ${own} found)
  if(found)
    message(NOTICE "dimwise: ${target} is prebuilt, in ${folder}")
    set_target_properties(${target} PROPERTIES EXCLUDE_FROM_ALL ON)
    target_link_libraries(dimwise PRIVATE ${own})
    return()
  endif()
  message(NOTICE "dimwise: ${folder} has no ${target} of these sources and settings, so it is compiled")
  add_library(${target}-${hash} STATIC $<TARGET_OBJECTS:${target}>)
  set_target_properties(${target}-${hash} PROPERTIES OUTPUT_NAME ${target})
  add_custom_command(TARGET ${target}-${hash} POST_BUILD VERBATIM
    COMMAND ${CMAKE_COMMAND} -Darchive=$<TARGET_FILE:${target}-${hash}> -Dfamily=${family}
      -Dhash=${hash} -Dmost=${most} -Dmanifest=${CMAKE_CURRENT_BINARY_DIR}/${target}.sources
      -P ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/keep_archive.cmake)
  target_link_libraries(dimwise PRIVATE ${target}-${hash})
endfunction()
