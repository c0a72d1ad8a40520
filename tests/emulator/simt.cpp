// The scheduler. To find races, build it with SIMT_TSAN and without -fsanitize=thread: only the
// kernels' accesses are then watched, and only barriers order them.
#undef _FORTIFY_SOURCE  // its longjmp refuses to change stacks

#include "emulator/simt.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <random>
#include <stdexcept>
#include <vector>

#include "emulator/fiber.h"

#ifdef SIMT_TSAN
extern "C" void AnnotateIgnoreWritesBegin(const char*, int);
extern "C" void AnnotateIgnoreWritesEnd(const char*, int);
#define SIMT_WITH_TSAN(statement) statement
#else
#define SIMT_WITH_TSAN(statement)
#endif

namespace simt {

Position position;

namespace {

constexpr unsigned kLanes = 32, kWarps = 32, kAll = ~0u;
constexpr size_t kShuffleWords = 64;
// Blocks run one at a time, but on different fibers, so that TSan sees races between them.
constexpr unsigned kSeats = 3;

// Meetings alternate between two sets of buffers, since a lane can be one meeting ahead.
struct Warp {
  unsigned ready, met, meetings;  // sets of lanes, and a count
  size_t words;                   // what the lanes that have met are passing
  volatile uint32_t passed[2][kLanes][kShuffleWords];
  char clock[2];
};

struct Variable {
  const void* key;
  void* data;
};

struct Block {
  std::vector<Fiber*> fibers;
  Warp warps[kWarps];
  unsigned running, at_barrier, barriers;
  char clock[2];
  Variable variables[8];
  size_t variable_count;
};

Block* const seats = new Block[kSeats]();
Block* block;
Fiber host;
const std::function<void()>* running_kernel;
const char* failure;
std::minstd_rand generator;
[[maybe_unused]] char launch_began, launch_ended;

Warp& own_warp() { return block->warps[position.thread.x / kLanes]; }
unsigned own_lane() { return position.thread.x % kLanes; }

unsigned pick(unsigned set) {
  const int turn = int(generator() % kLanes);
  return (std::countr_zero(std::rotr(set, turn)) + turn) % kLanes;
}

void suspend() { block->fibers[position.thread.x]->switch_to(host); }

void fiber_main() {
  Fiber::arrive();
  for (;;) {
    SIMT_WITH_TSAN(__tsan_acquire(&launch_began));
    (*running_kernel)();
    SIMT_WITH_TSAN(__tsan_release(&launch_ended));
    --block->running;
    suspend();
  }
}

void meet_warp(size_t words) {
  Warp& warp = own_warp();
  if (warp.met && warp.words != words) failure = "the lanes of a warp are at different shuffles";
  warp.words = words;
  warp.met |= 1u << own_lane();
  if (warp.met == kAll) warp.met = 0, warp.ready = kAll, ++warp.meetings;
  suspend();
}

// Each warp runs as far as it can alone, which is what exposes a missing barrier.
void run_block(unsigned threads) {
  while (block->fibers.size() < threads) block->fibers.push_back(new Fiber(fiber_main));
  const unsigned warps = threads / kLanes;
  for (unsigned w = 0; w < warps; ++w) block->warps[w].ready = kAll, block->warps[w].met = 0;
  block->running = threads;
  block->at_barrier = 0;

  while (block->running > 0 && !failure) {
    unsigned runnable = 0;
    for (unsigned w = 0; w < warps; ++w) runnable |= unsigned(block->warps[w].ready != 0) << w;
    if (!runnable) {
      failure = "deadlock: some threads wait at a barrier or shuffle that others do not reach";
      break;
    }
    const unsigned w = pick(runnable);
    for (unsigned& ready = block->warps[w].ready; ready;) {
      const unsigned lane = pick(ready);
      ready &= ~(1u << lane);
      position.thread.x = w * kLanes + lane;
      host.switch_to(*block->fibers[position.thread.x]);
    }
  }
  SIMT_WITH_TSAN(AnnotateIgnoreWritesBegin("", 0));
  while (block->variable_count > 0) std::free(block->variables[--block->variable_count].data);
  SIMT_WITH_TSAN(AnnotateIgnoreWritesEnd("", 0));
}

}  // namespace

void seed(uint64_t value) { generator.seed(value); }

void launch(unsigned blocks, unsigned threads, const std::function<void()>& kernel) {
  if (blocks == 0 || threads == 0 || threads % kLanes != 0 || threads > kWarps * kLanes) {
    throw std::runtime_error("simt: invalid launch configuration");
  }
  std::vector<unsigned> order(blocks);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), generator);
  running_kernel = &kernel;
  failure = nullptr;
  position.block_size.x = threads;
  position.grid_size.x = blocks;

  SIMT_WITH_TSAN(__tsan_release(&launch_began));
  for (unsigned i = 0; i < blocks; ++i) {
    block = &seats[i % kSeats];
    position.block.x = order[i];
    run_block(threads);
    if (!failure) continue;
    block->fibers.clear();  // they are stuck inside the kernel
    throw std::runtime_error(std::string("simt: ") + failure);
  }
  SIMT_WITH_TSAN(__tsan_acquire(&launch_ended));
}

void sync_block() {
  [[maybe_unused]] char* const clock = &block->clock[block->barriers % 2];
  SIMT_WITH_TSAN(__tsan_release(clock));
  if (++block->at_barrier == position.block_size.x) {
    block->at_barrier = 0;
    ++block->barriers;
    for (unsigned w = 0; w < position.block_size.x / kLanes; ++w) block->warps[w].ready = kAll;
  }
  suspend();
  SIMT_WITH_TSAN(__tsan_acquire(clock));
}

void sync_warp() {
  [[maybe_unused]] char* const clock = &own_warp().clock[own_warp().meetings % 2];
  SIMT_WITH_TSAN(__tsan_release(clock));
  meet_warp(0);
  SIMT_WITH_TSAN(__tsan_acquire(clock));
}

void shuffle(uint32_t* words, size_t count, int lane) {
  if (count > kShuffleWords || unsigned(lane) >= kLanes) std::abort();
  auto& passed = own_warp().passed[own_warp().meetings % 2];
  for (size_t i = 0; i < count; ++i) passed[own_lane()][i] = words[i];
  meet_warp(count);
  for (size_t i = 0; i < count; ++i) words[i] = passed[lane][i];
}

void* shared(const void* key, size_t bytes) {
  for (size_t i = 0; i < block->variable_count; ++i) {
    if (block->variables[i].key == key) return block->variables[i].data;
  }
  SIMT_WITH_TSAN(AnnotateIgnoreWritesBegin("", 0));
  void* const data = std::malloc(bytes);
  if (!data || block->variable_count == std::size(block->variables)) std::abort();
  std::memset(data, 0xff, bytes);
  SIMT_WITH_TSAN(AnnotateIgnoreWritesEnd("", 0));
  block->variables[block->variable_count++] = {key, data};
  return data;
}

}  // namespace simt
