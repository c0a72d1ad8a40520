// Atomic loads, stores and additions on 32-bit and 64-bit integers in global memory, by which the
// blocks of one launch communicate. The relaxed operations order no other access. A thread that
// waits for another block must spin on load_relaxed().
//
// These functions are not in platform.h because <cuda/atomic> adds seconds to the compilation of
// each file that includes it.
#pragma once

#ifdef __CUDACC__

#include <cuda/atomic>
#include <type_traits>

namespace dimwise::DIMWISE_TARGET {

template <class T>
using GridAtomic = ::cuda::atomic_ref<T, ::cuda::thread_scope_device>;

template <class T>
__device__ __forceinline__ T load_relaxed(T* address) {
  return GridAtomic<T>(*address).load(::cuda::memory_order_relaxed);
}
template <class T>
__device__ __forceinline__ void store_relaxed(T* address, std::type_identity_t<T> value) {
  GridAtomic<T>(*address).store(value, ::cuda::memory_order_relaxed);
}
template <class T>
__device__ __forceinline__ T fetch_add_relaxed(T* address, std::type_identity_t<T> value) {
  return GridAtomic<T>(*address).fetch_add(value, ::cuda::memory_order_relaxed);
}
template <class T>
__device__ __forceinline__ T fetch_add_acq_rel(T* address, std::type_identity_t<T> value) {
  return GridAtomic<T>(*address).fetch_add(value, ::cuda::memory_order_acq_rel);
}

}  // namespace dimwise::DIMWISE_TARGET

#else
#include "emulator/atomics.h"
#endif
