// A look-back scan, which is here only to test the emulator: its blocks wait for each other.
// As a program, it runs under many schedules, and exits with 1 on a wrong result or a deadlock.
#include <cstdio>
#include <numeric>
#include <vector>

#include "cuda/atomics.h"
#include "cuda/collectives.h"

namespace dimwise::DIMWISE_TARGET {

struct Adder {
  __device__ void merge(uint32_t& total, uint32_t later) const { total += later; }
};

enum Published : uint8_t { kNothing, kOwnTotal, kRunningTotal };

struct Tile {
  uint32_t published;
  uint32_t totals[kRunningTotal + 1];
};

struct LookBackJob {
  uint32_t* line;  // scanned in place, an element to a thread
  uint32_t* tickets;
  Tile* tiles;
};

__device__ void publish(Tile& tile, Published what, uint32_t total) {
  tile.totals[what] = total;
  store_release(&tile.published, what);
}

__device__ uint32_t total_before(Tile* tiles, uint32_t tile) {
  uint32_t total = 0;
  for (uint32_t found = kNothing; found != kRunningTotal && tile-- > 0;) {
    do found = load_acquire(&tiles[tile].published);
    while (found == kNothing);
    total += tiles[tile].totals[found];
  }
  return total;
}

DIMWISE_KERNEL look_back_scan(const __grid_constant__ LookBackJob job) {
  DIMWISE_SHARED(uint32_t, tile);
  DIMWISE_SHARED(uint32_t, carry);
  // With a ticket, a tile waits only for tiles that have started.
  if (threadIdx.x == 0) tile = fetch_add_relaxed(job.tickets, 1);
  __syncthreads();

  uint32_t& element = job.line[tile * blockDim.x + threadIdx.x];
  uint32_t own = 0;
  const uint32_t through = scan_team(Adder{}, element, own, {.depth = int(blockDim.x)}).after;
  if (threadIdx.x == 0) {
    publish(job.tiles[tile], kOwnTotal, own);
    carry = total_before(job.tiles, tile);
    publish(job.tiles[tile], kRunningTotal, carry + own);
  }
  __syncthreads();
  element = carry + through;
}

}  // namespace dimwise::DIMWISE_TARGET

#ifndef __CUDACC__
int main() try {
  using namespace dimwise::DIMWISE_TARGET;
  constexpr int kTiles = 12, kSchedules = 60;
  for (uint64_t seed = 1; seed <= kSchedules; ++seed) {
    std::vector<uint32_t> line(kTiles * tuning().block_threads), expected(line.size());
    std::iota(line.begin(), line.end(), seed);
    std::inclusive_scan(line.begin(), line.end(), expected.begin());
    std::vector<Tile> tiles(kTiles);
    uint32_t tickets = 0;

    simt::Schedule schedule = simt::drawn_from(seed);
    schedule.timeout = 1;
    simt::follow(schedule);
    launch(look_back_scan, kTiles, LookBackJob{line.data(), &tickets, tiles.data()}, nullptr);
    if (line != expected) throw std::runtime_error("wrong result");
  }
  std::puts("all agree");
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
#endif
