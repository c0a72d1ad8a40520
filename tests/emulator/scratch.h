// A context whose scratch memory is zeroed, and of exactly the size asked for.
#pragma once

#include <cstring>
#include <new>
#include <vector>

#include "core/context.h"

namespace dimwise::DIMWISE_TARGET {

class Scratch final : public Context {
 public:
  Scratch() = default;
  Scratch(const Scratch&) = delete;
  ~Scratch() {
    for (void* const block : blocks_) operator delete(block, kAlignment);
  }

  void parallel_for(int64_t count, int64_t, Body body, void* closure) override {
    body(0, count, closure);
  }
  int threads() override { return 1; }
  void* scratch(size_t bytes) override {
    return std::memset(blocks_.emplace_back(operator new(bytes, kAlignment)), 0, bytes);
  }
  void* stream() override { return nullptr; }

 private:
  static constexpr std::align_val_t kAlignment{64};
  std::vector<void*> blocks_;
};

}  // namespace dimwise::DIMWISE_TARGET
