// Gives each thread a reusable buffer on the heap for its worker object. A worker's buffers take
// hundreds of KiB, and the caller's stack may have only 128 KiB. Reuse also spares small calls an
// allocation.
#pragma once

#include <cstddef>
#include <new>
#include <utility>
#include <vector>

namespace dimwise::DIMWISE_TARGET {

// Returns at least `bytes` of memory, aligned to a cache line. It is valid until the same thread
// calls workspace() again.
void* workspace(size_t bytes);

// Frees the thread's workspace if it is too large to keep. Only a very long window or line needs
// that much, and takes long enough to repay a new allocation.
void trim_workspace();

// List is a std::vector whose allocator type is in this instruction set's namespace. Its functions
// therefore have symbols of their own, which the linker cannot merge with another build's.
template <class T>
struct OwnAllocator : std::allocator<T> {};
template <class T>
using List = std::vector<T, OwnAllocator<T>>;

// Constructs a T in the thread's workspace, and destroys it at the end of the scope. A thread may
// have only one such object at a time.
template <class T>
class InWorkspace {
 public:
  template <class... Arguments>
  explicit InWorkspace(Arguments&&... arguments)
      : object_(new (workspace(sizeof(T))) T(std::forward<Arguments>(arguments)...)) {}
  InWorkspace(const InWorkspace&) = delete;
  ~InWorkspace() { object_->~T(); }

  T& operator*() const { return *object_; }
  T* operator->() const { return object_; }

 private:
  T* object_;
};

}  // namespace dimwise::DIMWISE_TARGET
