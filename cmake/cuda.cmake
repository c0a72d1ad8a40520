# Decides whether the CUDA kernels are built, and for which cards. No GPU has to be visible.
# Sets DIMWISE_CUDA_FOUND, DIMWISE_CUDA_ARCHITECTURES, and DIMWISE_CUDA_STATE to a line for the user.

include(${CMAKE_CURRENT_LIST_DIR}/cuda_choice.cmake)

dimwise_find_nvcc(nvcc obstacle)
if(obstacle)
  if(DIMWISE_CUDA AND NOT DIMWISE_CUDA STREQUAL AUTO)
    message(FATAL_ERROR "DIMWISE_CUDA is ${DIMWISE_CUDA}, but ${obstacle}.")
  endif()
  set(DIMWISE_CUDA_FOUND OFF)
  set(DIMWISE_CUDA_STATE "no kernels, because ${obstacle}")
  message(NOTICE "dimwise: building for the CPU only, because ${obstacle}")
  return()
endif()

dimwise_cuda_architectures(CMAKE_CUDA_ARCHITECTURES ${nvcc})
set(CMAKE_CUDA_COMPILER ${nvcc})
enable_language(CUDA)
list(GET CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES 0 DIMWISE_CUDA_INCLUDE)

set(DIMWISE_CUDA_FOUND ON)
list(JOIN CMAKE_CUDA_ARCHITECTURES " " DIMWISE_CUDA_ARCHITECTURES)
set(DIMWISE_CUDA_STATE "kernels for ${DIMWISE_CUDA_ARCHITECTURES}, compiled by nvcc ${CMAKE_CUDA_COMPILER_VERSION}")
message(NOTICE "dimwise: building CUDA ${DIMWISE_CUDA_STATE}")
