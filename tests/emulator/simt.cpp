// The scheduler. To find races, build it with SIMT_TSAN and without -fsanitize=thread: only the
// kernels' accesses are then watched, and only barriers and atomics order them.
#undef _FORTIFY_SOURCE  // its longjmp refuses to change stacks

#include "emulator/simt.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <random>
#include <span>
#include <stdexcept>
#include <utility>
#include <vector>

#include "emulator/fiber.h"
#include "emulator/special_functions.h"
#include "emulator/watchdog.h"

#ifdef SIMT_TSAN
extern "C" void AnnotateIgnoreWritesBegin(const char*, int);
extern "C" void AnnotateIgnoreWritesEnd(const char*, int);
#define SIMT_WITH_TSAN(statement) statement
#else
#define SIMT_WITH_TSAN(statement)
#endif

namespace simt {

Position position;
const Monitor* monitor;

namespace {

constexpr unsigned kLanes = 32, kWarps = 32, kAll = ~0u;
constexpr size_t kShuffleWords = 64;
// A warp that takes this many turns while nothing changes is waiting, and in the end deadlocked.
constexpr unsigned kTurnsToWait = 8, kTurnsToDeadlock = 10'000;
// TSan sees no race between blocks that share fibers, so even a lone block changes seats.
constexpr unsigned kFewestSeats = 3;

// Meetings alternate between two sets of buffers, since a lane can be one meeting ahead.
struct Warp {
  unsigned ready, met, yielded;  // sets of lanes
  unsigned meetings;
  size_t words;  // what the lanes that have met are passing
  uint64_t progress_seen;
  unsigned turns_since;
  volatile uint32_t passed[2][kLanes][kShuffleWords];
};

struct DelayedWrite {
  void* address;
  size_t bytes;
  char data[16];
};

struct Block {
  std::vector<Fiber*> fibers;
  Warp warps[kWarps];
  unsigned index, running, at_barrier, barriers;  // the seat is free while no thread is running
  bool starved;
  char clock[2];
  char* shared;
  std::vector<DelayedWrite> delayed[kWarps * kLanes];  // by thread
};

Block* const seats = new Block[kMostResident]();
Block* block;
Fiber host;
const std::function<void()>* running_kernel;
unsigned shared_bytes;
const char* failure;
Schedule schedule;
std::minstd_rand generator;
std::atomic<uint64_t> progress;  // counts the threads that have ended, and changes to atomics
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
    note_progress();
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

std::span<Warp> warps_of(Block& owner) { return {owner.warps, position.block_size.x / kLanes}; }

void start(Block& seat, unsigned index, bool starved) {
  const unsigned threads = position.block_size.x;
  while (seat.fibers.size() < threads) seat.fibers.push_back(new Fiber(fiber_main));
  for (Warp& warp : warps_of(seat)) warp.ready = kAll, warp.met = warp.yielded = 0;
  seat.index = index;
  seat.running = threads;
  seat.at_barrier = 0;
  seat.starved = starved;
  SIMT_WITH_TSAN(AnnotateIgnoreWritesBegin("", 0));
  seat.shared = static_cast<char*>(std::memset(operator new(shared_bytes), 0xff, shared_bytes));
  SIMT_WITH_TSAN(AnnotateIgnoreWritesEnd("", 0));
}

void free_shared_memory(Block& seat) {
  SIMT_WITH_TSAN(AnnotateIgnoreWritesBegin("", 0));
  operator delete(seat.shared);
  for (auto& writes : std::span(seat.delayed, position.block_size.x)) writes.clear();
  SIMT_WITH_TSAN(AnnotateIgnoreWritesEnd("", 0));
}

// Draws one of the warps that have waited least, and makes its block the current one. A starved
// block counts as having waited a little. On a deadlock, sets `failure` and returns null.
Warp* choose_warp(std::span<Block> occupied) {
  Warp* chosen = nullptr;
  unsigned least = ~0u, ties = 0;
  for (Block& seat : occupied) {
    if (seat.running == 0) continue;
    bool can_run = false;
    for (Warp& warp : warps_of(seat)) {
      if (!warp.ready) continue;
      can_run = true;
      const uint64_t now = progress.load(std::memory_order_relaxed);
      if (warp.progress_seen != now) warp.progress_seen = now, warp.turns_since = 0;
      const unsigned waited = warp.turns_since / kTurnsToWait * 2 + seat.starved;
      if (waited < least) least = waited, ties = 0;
      if (waited == least && generator() % ++ties == 0) chosen = &warp, block = &seat;
    }
    if (!can_run) {
      failure = "deadlock: some threads wait at a barrier or shuffle that others do not reach";
      return nullptr;
    }
  }
  if (chosen && chosen->turns_since < kTurnsToDeadlock) return chosen;
  failure = "deadlock: every resident block spins on atomics that no running thread will change";
  return nullptr;
}

// A warp runs as far as it can alone, which is what exposes a missing barrier.
void take_turn(Warp& warp) {
  position.block.x = block->index;
  while (warp.ready && !failure) {
    const unsigned lane = pick(warp.ready);
    warp.ready &= ~(1u << lane);
    position.thread.x = unsigned(&warp - block->warps) * kLanes + lane;
    host.switch_to(*block->fibers[position.thread.x]);
  }
  // A long run of barriers is not a wait, so only turns that end at an atomic are counted.
  warp.turns_since += warp.yielded != 0;
  warp.ready = std::exchange(warp.yielded, 0);
}

std::vector<unsigned> starting_order(unsigned blocks) {
  std::vector<unsigned> order(blocks);
  std::iota(order.begin(), order.end(), 0);
  if (schedule.order == Order::Shuffled) std::ranges::shuffle(order, generator);
  if (schedule.order == Order::Reverse) std::ranges::reverse(order);
  return order;
}

void run_grid(std::span<const unsigned> order) {
  const std::span in_use(seats, std::max(schedule.resident, kFewestSeats));
  size_t started = 0, ended = 0, seat = 0;
  while (ended < order.size() && !failure) {
    for (; started < order.size() && started - ended < schedule.resident; ++started) {
      do seat = (seat + 1) % in_use.size();
      while (in_use[seat].running > 0);
      start(in_use[seat], order[started], started == schedule.starved);
    }
    Warp* const warp = choose_warp(in_use);
    if (!warp) break;
    take_turn(*warp);
    if (block->running == 0) free_shared_memory(*block), ++ended;
  }
  for (Block& stuck : in_use) {
    if (std::exchange(stuck.running, 0) == 0) continue;
    stuck.fibers.clear();  // they are inside the kernel, and can never be used again
    free_shared_memory(stuck);
  }
}

}  // namespace

void follow(const Schedule& wanted) {
  if (wanted.resident == 0 || wanted.resident > kMostResident) {
    throw std::runtime_error("simt: invalid number of resident blocks");
  }
  schedule = wanted;
  generator.seed(wanted.seed);
}

Schedule drawn_from(uint64_t seed) {
  std::mt19937_64 draw(seed);
  return {.seed = seed,
          .order = Order(draw() % 3),
          .resident = unsigned(1 + draw() % 4),
          .starved = draw() % 2 ? unsigned(draw() % 4) : kNoBlock};
}

void launch(const Grid& grid, const std::function<void()>& kernel) {
  launch_sample(starting_order(grid.blocks), grid, kernel);
}

void launch_sample(std::span<const unsigned> sample, const Grid& grid,
                   const std::function<void()>& kernel) {
  const unsigned blocks = grid.blocks, threads = grid.threads;
  if (blocks == 0 || threads == 0 || threads % kLanes != 0 || threads > kWarps * kLanes) {
    throw std::runtime_error("simt: invalid launch configuration");
  }
  running_kernel = &kernel;
  failure = nullptr;
  shared_bytes = grid.shared_bytes;
  position.block_size.x = threads;
  position.grid_size.x = blocks;

  const Watchdog watchdog(progress, schedule.timeout);
  SIMT_WITH_TSAN(__tsan_release(&launch_began));
  run_grid(sample);
  SIMT_WITH_TSAN(__tsan_acquire(&launch_ended));
  if (failure) throw std::runtime_error(std::string("simt: ") + failure);
}

MonitoredLaunch::MonitoredLaunch(const void* kernel, const Grid& grid)
    : runs(!monitor || monitor->begin_kernel(kernel, grid)) {}

MonitoredLaunch::~MonitoredLaunch() {
  if (monitor) monitor->end();
}

void fail(const char* message) {
  failure = message;
  suspend();
}

void clear(void* memory, size_t bytes) {
  if (!monitor || monitor->begin_clear(bytes)) std::memset(memory, 0, bytes);
  if (monitor) monitor->end();
}

float rcp(float x) { return approximate_inverse(x); }
float ex2(float x) { return approximate_exp2(x); }
float lg2(float x) { return approximate_log2(x); }

void yield() {
  own_warp().yielded |= 1u << own_lane();
  suspend();
}

void note_progress() {
  // Only this OS thread writes it, so it needs no locked addition.
  progress.store(progress.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
}

void sync_block() {
  [[maybe_unused]] char* const clock = &block->clock[block->barriers % 2];
  SIMT_WITH_TSAN(__tsan_release(clock));
  if (++block->at_barrier == position.block_size.x) {
    block->at_barrier = 0;
    ++block->barriers;
    for (Warp& warp : warps_of(*block)) warp.ready = kAll;
  }
  suspend();
  SIMT_WITH_TSAN(__tsan_acquire(clock));
}

void shuffle(uint32_t* words, size_t count, int lane) {
  if (count > kShuffleWords || unsigned(lane) >= kLanes) std::abort();
  auto& passed = own_warp().passed[own_warp().meetings % 2];
  for (size_t i = 0; i < count; ++i) passed[own_lane()][i] = words[i];
  meet_warp(count);
  for (size_t i = 0; i < count; ++i) words[i] = passed[lane][i];
}

uint32_t ballot(bool vote) {
  auto& passed = own_warp().passed[own_warp().meetings % 2];
  passed[own_lane()][0] = vote;
  meet_warp(1);
  uint32_t votes = 0;
  for (unsigned lane = 0; lane < kLanes; ++lane) votes |= passed[lane][0] << lane;
  return votes;
}

void sync_warp() {
  [[maybe_unused]] void* const clock =
      const_cast<uint32_t*>(own_warp().passed[own_warp().meetings % 2][0]);
  SIMT_WITH_TSAN(__tsan_release(clock));
  meet_warp(0);
  SIMT_WITH_TSAN(__tsan_acquire(clock));
}

char* shared_memory() { return block->shared; }

void delay_write(void* address, size_t bytes) {
  SIMT_WITH_TSAN(AnnotateIgnoreWritesBegin("", 0));
  DelayedWrite& write =
      block->delayed[position.thread.x].emplace_back(DelayedWrite{address, bytes, {}});
  std::memcpy(write.data, address, bytes);
  std::memset(address, 0xff, bytes);
  SIMT_WITH_TSAN(AnnotateIgnoreWritesEnd("", 0));
}

void finish_writes() {
  std::vector<DelayedWrite>& writes = block->delayed[position.thread.x];
  SIMT_WITH_TSAN(AnnotateIgnoreWritesBegin("", 0));
  for (const DelayedWrite& write : writes) std::memcpy(write.address, write.data, write.bytes);
  writes.clear();
  SIMT_WITH_TSAN(AnnotateIgnoreWritesEnd("", 0));
}

bool is_on_chip(const void* address) {
  return block->fibers[position.thread.x]->has_on_stack(address) ||
         uintptr_t(address) - uintptr_t(block->shared) < shared_bytes;
}

}  // namespace simt
