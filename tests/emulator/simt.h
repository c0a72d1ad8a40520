// Runs a CUDA grid on the host. Each CUDA thread is a fiber and all share one OS thread, so a seed
// replays a schedule. It shows that kernels compute the right thing, and nothing about their speed.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

namespace simt {

struct Index {
  unsigned x;
};
struct Position {
  Index thread, block, block_size, grid_size;
};
extern Position position;

// Decides the order of blocks, of warps and of lanes in the launches that follow.
void seed(uint64_t value);

// Throws std::runtime_error if the threads deadlock, or part ways at a barrier or a shuffle.
void launch(unsigned blocks, unsigned threads, const std::function<void()>& kernel);

void sync_block();
void sync_warp();
// Replaces `words` with those that `lane` passes.
void shuffle(uint32_t* words, size_t count, int lane);
// The block's own variable for `key`. It starts as all ones, which is NaN in every float type.
void* shared(const void* key, size_t bytes);

}  // namespace simt
