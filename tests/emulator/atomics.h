// csrc/cuda/atomics.h, on top of the emulator. Any thread of the grid may run before each
// operation. They are the host's real atomics, so that TSan knows what each one orders.
#pragma once

#include <atomic>
#include <type_traits>

#include "emulator/simt.h"

namespace dimwise::DIMWISE_TARGET {

template <class T>
T load_relaxed(T* address) {
  simt::yield();
  return std::atomic_ref(*address).load(std::memory_order_relaxed);
}
template <class T>
void store_relaxed(T* address, std::type_identity_t<T> value) {
  simt::yield();
  const std::atomic_ref atomic(*address);
  if (atomic.load(std::memory_order_relaxed) != value) simt::note_progress();
  atomic.store(value, std::memory_order_relaxed);
  simt::yield();  // so that others may see it before the thread's next write
}
template <class T>
T fetch_add_relaxed(T* address, std::type_identity_t<T> value) {
  simt::yield();
  if (value != 0) simt::note_progress();
  return std::atomic_ref(*address).fetch_add(value, std::memory_order_relaxed);
}
template <class T>
T fetch_add_acq_rel(T* address, std::type_identity_t<T> value) {
  simt::yield();
  simt::note_progress();
  return std::atomic_ref(*address).fetch_add(value, std::memory_order_acq_rel);
}

}  // namespace dimwise::DIMWISE_TARGET
