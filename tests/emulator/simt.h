// Runs a CUDA grid on the host. Each CUDA thread is a fiber and all share one OS thread, so a seed
// replays a schedule. It shows that kernels compute the right thing, and nothing about their speed.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

namespace simt {

struct Index {
  unsigned x;
};
struct Position {
  Index thread, block, block_size, grid_size;
};
extern Position position;

enum class Order : uint8_t { Shuffled, Forward, Reverse };

inline constexpr unsigned kMostResident = 16, kNoBlock = ~0u;

// CUDA promises only that a block that has started will go on, so a kernel must survive them all.
struct Schedule {
  uint64_t seed = 1;              // decides which warp runs next, and the order of its lanes
  Order order = Order::Shuffled;  // in which blocks start
  unsigned resident = 3;          // the next block starts only when one of these ends
  unsigned starved = kNoBlock;    // the n-th block to start runs only while all the others wait
  int timeout = 60;               // seconds of computing with no progress that make a deadlock
};

// Most seeds give a hostile one.
Schedule drawn_from(uint64_t seed);
// It holds for the launches that follow.
void follow(const Schedule& schedule);

struct Grid {
  unsigned blocks, threads, shared_bytes;
};

// Throws std::runtime_error if the threads deadlock, or part ways at a barrier or a shuffle. A spin
// on plain memory cannot be interrupted, so after the timeout it is reported and the process ends.
void launch(const Grid& grid, const std::function<void()>& kernel);
// Runs only the blocks in `sample`, in that order.
void launch_sample(std::span<const unsigned> sample, const Grid& grid,
                   const std::function<void()>& kernel);

// How the simulated device learns of each launch, and opens its memory for it.
struct Monitor {
  // These two return whether the work is to be done, and not only counted.
  bool (*begin_kernel)(const void* kernel, const Grid& grid);
  bool (*begin_clear)(size_t bytes);
  void (*end)();
  bool (*is_device_memory)(const void* address);
};
extern const Monitor* monitor;  // null without that device

struct MonitoredLaunch {
  MonitoredLaunch(const void* kernel, const Grid& grid);
  MonitoredLaunch(const MonitoredLaunch&) = delete;
  ~MonitoredLaunch();

  const bool runs;
};

// As a device-side assertion. The launch throws, with this message.
void fail(const char* message);

// As cudaMemsetAsync to 0.
void clear(void* memory, size_t bytes);

// The approximate instructions of the special function unit, with their documented errors.
float rcp(float x);
float ex2(float x);
float lg2(float x);

// Lets any other thread of the grid run. It goes with each atomic operation.
void yield();
// Says that an atomic has changed, so that the threads that spin may yet get on.
void note_progress();

void sync_block();
// Replaces `words` with those that `lane` passes.
void shuffle(uint32_t* words, size_t count, int lane);
// Returns a bit for each lane that votes true.
uint32_t ballot(bool vote);
void sync_warp();
// The block's own. It starts as all ones, which is NaN in every float type.
char* shared_memory();
// Hides up to 16 bytes that the thread has just written, until it calls finish_writes().
void delay_write(void* address, size_t bytes);
void finish_writes();
// Whether it is in the block's shared memory or on the thread's stack.
bool is_on_chip(const void* address);

}  // namespace simt
