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

}  // namespace

void* workspace(size_t bytes) {
  thread_local Workspace own;
  if (own.bytes < bytes) {
    operator delete(std::exchange(own.data, operator new(bytes, kAlignment)), kAlignment);
    own.bytes = bytes;
  }
  return own.data;
}

}  // namespace dimwise::DIMWISE_TARGET
