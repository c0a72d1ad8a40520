// Keeps one heap buffer for each thread, and replaces it when a larger one is requested.
#include "cpu/memory/workspace.h"

#include "cpu/memory/box.h"

namespace dimwise::DIMWISE_TARGET {
namespace {

constexpr std::align_val_t kAlignment{kCacheLine};

struct Workspace {
  void* data = nullptr;
  size_t bytes = 0;

  ~Workspace() { operator delete(data, kAlignment); }
};

Workspace& own_workspace() {
  thread_local Workspace own;
  return own;
}

}  // namespace

void* workspace(size_t bytes) {
  Workspace& own = own_workspace();
  if (own.bytes < bytes) {
    operator delete(std::exchange(own.data, operator new(bytes, kAlignment)), kAlignment);
    own.bytes = bytes;
  }
  return own.data;
}

void trim_workspace() {
  constexpr size_t kMostKept = 16 << 20;
  Workspace& own = own_workspace();
  if (own.bytes <= kMostKept) return;
  operator delete(std::exchange(own.data, nullptr), kAlignment);
  own.bytes = 0;
}

}  // namespace dimwise::DIMWISE_TARGET
