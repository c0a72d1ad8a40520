// A worker's buffers take hundreds of KiB, and a caller's stack may have only 128. So each thread
// keeps a piece of the heap for them, which spares small calls an allocation too.
#pragma once

#include <cstddef>
#include <new>
#include <utility>
#include <vector>

namespace dimwise::DIMWISE_TARGET {

// Aligned to a cache line. It lasts until this thread next asks for it.
void* workspace(size_t bytes);

// A std::vector whose functions are named after this instruction set, and so are not shared with
// another's.
template <class T>
struct OwnAllocator : std::allocator<T> {};
template <class T>
using List = std::vector<T, OwnAllocator<T>>;

// A T in the workspace. A thread has one at a time.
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
