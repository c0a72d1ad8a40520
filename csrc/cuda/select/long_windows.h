// Selects from windows of more than 64 steps, in a time that does not grow with the window.
//
// A block takes a tile of results and finds all their keys together, from the top bit down, as a
// range quantile query does in a wavelet matrix (Claude and Navarro, 2012). For each bit it stably
// partitions the tile's keys into those with a 0 and those with a 1. The keys of a window that
// match the bits chosen so far stay adjacent, and the number of zeros among them says which side
// holds the rank. To rank a step's own key, its range follows that key's bits instead, and counts
// the zeros that it leaves behind.
#pragma once

#include <bit>

#include "cuda/collectives.h"
#include "cuda/select/short_windows.h"

namespace dimwise::DIMWISE_TARGET::selection {

// Asks for a rank among a tile's entries [begin, end). A negative rank asks for nothing.
struct Query {
  int begin, end, rank;
};

// A block's working arrays, in shared or in scratch memory.
template <class Key>
struct TileOfKeys {
  struct Entry {
    Key key;
    int step;  // counted from the tile's first step
  };
  struct Result {
    Query low;
    union {
      Query high;
      int own[2];  // For a rank, the halves of the step's own key.
    };
    int missing;
  };

  Entry *entries, *partitioned;
  Result* results;
  int* counts;  // counts[i] is the number of entries before i that count_marked() last marked.

  static constexpr int64_t bytes_for(int64_t keys, int64_t results) {
    return round_up(
        keys * (2 * sizeof(Entry) + sizeof(int)) + results * sizeof(Result) + sizeof(int), 128);
  }
  __device__ __forceinline__ TileOfKeys(char* memory, int keys, int result_count)
      : entries(reinterpret_cast<Entry*>(memory)),
        partitioned(entries + keys),
        results(reinterpret_cast<Result*>(partitioned + keys)),
        counts(reinterpret_cast<int*>(results + result_count)) {}

  // Fills `counts` for the first `count` entries, and returns how many have a marked key. The whole
  // block must call this function.
  template <class F>
  __device__ __forceinline__ int count_marked(int count, const Teams& block,
                                              const F& is_marked) const {
    // An odd share spreads the threads over the banks of shared memory.
    const int64_t share = ceil_div(count, block.threads()) | 1;
    const int begin = int(min(block.along() * share, int64_t{count})),
              end = int(min(begin + share, int64_t{count}));
    int own = 0, total = 0;
    for (int i = begin; i < end; ++i) own += is_marked(entries[i].key);
    own = scan_team(Counter{}, own, total, block).before;
    for (int i = begin; i < end; ++i) counts[i] = own, own += is_marked(entries[i].key);
    if (block.along() == 0) counts[count] = total;
    __syncthreads();
    return total;
  }

  // Moves a query to the side of the partition that holds its rank. `counts` must count the entries
  // with a 0 bit, which come first, and of which there are `zeros` in all.
  __device__ __forceinline__ void follow(Query& query, int zeros) const {
    if (query.rank < 0) return;
    const int before = counts[query.begin], through = counts[query.end];
    query = query.rank < through - before
                ? Query{before, through, query.rank}
                : Query{zeros + (query.begin - before), zeros + (query.end - through),
                        query.rank - (through - before)};
  }

  // Moves a query to the side that is given. Its rank counts the entries that are left below it.
  __device__ __forceinline__ void follow_side(Query& query, int zeros, bool is_zero) const {
    const int before = counts[query.begin], through = counts[query.end];
    query = is_zero ? Query{before, through, query.rank}
                    : Query{zeros + (query.begin - before), zeros + (query.end - through),
                            query.rank + (through - before)};
  }

 private:
  struct Counter {
    __device__ __forceinline__ static void merge(int& count, int later) { count += later; }
  };
};

template <class Key>
struct WaveletJob : WindowJob<Key> {
  static constexpr int kExchangedBytes = 128;  // for scan_team(), at the start of shared memory

  Teams block;
  int results_in_a_tile, keys_in_a_tile;
  int64_t tiles;  // the number of tiles in a line
  int64_t tile_bytes;
  char* scratch;  // a tile's memory for each block, or null if the tile fits shared memory
  // If these have any, the host cannot know how far a window reaches. A line's blocks then have
  // adjacent scratch, and pool it as far as its windows need.
  StepRanges ranges;
  RankRule rule;  // Only the kernel that gives ranks reads this.

  // These hide the window's own. They stay inside the line, whatever the ranges hold.
  __device__ __forceinline__ int64_t begin_of(int64_t step) const {
    if (!ranges.starts) return WindowJob<Key>::begin_of(step);
    return clamp(ranges.starts[step], int64_t{0}, ranges.length);
  }
  __device__ __forceinline__ int64_t end_of(int64_t step) const {
    if (!ranges.starts) return WindowJob<Key>::end_of(step);
    return clamp(ranges.ends[step], begin_of(step), ranges.length);
  }

  // The fewest tiles, as a power of two, that have to be pooled for every pool's keys to fit.
  __device__ __forceinline__ int64_t tiles_in_a_pool() const {
    int64_t pooled = 1;
    for (int64_t first = 0; pooled < tiles && first < ranges.length;) {
      const int64_t end = min(first + pooled * results_in_a_tile, ranges.length);
      const bool fits = end_of(end - 1) - begin_of(first) <= pooled * keys_in_a_tile;
      first = fits ? end : 0, pooled *= fits ? 1 : 2;
    }
    return pooled;
  }
};

// Selects `count` results of a line, from step `first` on, or with `Ranks` ranks those steps.
template <bool Ranks, class Key>
__device__ __forceinline__ void select_in_tile(const WaveletJob<Key>& job, TileOfKeys<Key> tile,
                                               const Offsets& line, int64_t first, int count) {
  const int64_t origin = job.begin_of(first);
  const int length = int(max(job.end_of(first + count - 1) - origin, int64_t{0}));
  const auto for_each = [&](int total, const auto& f) {
    DIMWISE_NO_UNROLL
    for (int i = int(threadIdx.x); i < total; i += int(blockDim.x)) f(i);
  };
  const auto steps_in = [&](int i) { return job.end_of(first + i) - job.begin_of(first + i); };
  const auto target_of = [&](int i) { return job.target(steps_in(i), tile.results[i].missing, 0); };
  const auto own_key = [&](int i) {
    const int* const halves = tile.results[i].own;
    return Key(uint64_t(uint32_t(halves[1])) << 32 | uint32_t(halves[0]));
  };

  Key* const words = reinterpret_cast<Key*>(tile.partitioned);
  job.stage_through_registers({line[kInput], origin, length}, int(threadIdx.x), int(blockDim.x),
                              words);
  for_each(length, [&](int i) { tile.entries[i] = {job.key(words[i]), i}; });
  __syncthreads();
  tile.count_marked(length, job.block, [](Key key) { return key == Job<Key>::kHighest; });
  for_each(count, [&](int i) {
    const int begin = clamp(int(job.begin_of(first + i) - origin), 0, length),
              end = clamp(int(job.end_of(first + i) - origin), 0, length);
    if (job.ranges.starts && !job.ranges.is_valid(first + i)) fail(StepRanges::kRule);
    auto& result = tile.results[i];
    result.missing = tile.counts[end] - tile.counts[begin];
    if constexpr (Ranks) {
      const int64_t own = job.key_at(line, first + i);
      result.low = {begin, end, 0}, result.own[0] = int(own), result.own[1] = int(own >> 32);
    } else {
      const Target target = target_of(i);
      result.low = {begin, end, int(target.rank)};
      result.high = {begin, end, target.weight > 0 ? int(target.rank) + 1 : -1};
    }
  });
  __syncthreads();

  DIMWISE_NO_UNROLL
  for (int bit = 8 * sizeof(Key) - 1; bit >= 0; --bit) {
    const auto has_zero = [bit](Key key) { return ((key ^ Job<Key>::kLowest) >> bit & 1) == 0; };
    const int zeros = tile.count_marked(length, job.block, has_zero);
    if constexpr (Ranks) {
      for_each(count,
               [&](int i) { tile.follow_side(tile.results[i].low, zeros, has_zero(own_key(i))); });
    }
    if (0 < zeros && zeros < length) {
      for_each(Ranks ? 0 : count, [&](int i) {
        tile.follow(tile.results[i].low, zeros), tile.follow(tile.results[i].high, zeros);
      });
      for_each(length, [&](int i) {
        const auto entry = tile.entries[i];
        tile.partitioned[has_zero(entry.key) ? tile.counts[i] : zeros + (i - tile.counts[i])] =
            entry;
      });
      auto* const next = tile.partitioned;
      tile.partitioned = tile.entries, tile.entries = next;
    }
    __syncthreads();
  }

  // The keys in a query's range are now all equal, and still in the order of their steps.
  for_each(count, [&](int i) {
    const auto& result = tile.results[i];
    if constexpr (Ranks) {
      const auto [begin, end, below] = result.low;
      const int64_t step = first + i;
      return job.write_rank(job.rule, line, step, own_key(i), below, below + (end - begin),
                            steps_in(i), result.missing,
                            job.begin_of(step) <= step && step < job.end_of(step));
    }
    const auto low = tile.entries[result.low.rank < 0 ? 0 : result.low.begin];
    const auto high = result.high.rank < 0 ? low : tile.entries[result.high.begin];
    job.write(true, moved(line, job.layout.axes[kSteps], first + i), target_of(i),
              {low.key, high.key}, steps_in(i), result.missing,
              [&](int side, Key) { return origin + (side == 0 ? low.step : high.step); });
  });
  __syncthreads();  // before the next tile overwrites this one
}

template <class Key, bool Ranks>
DIMWISE_KERNEL(kResidentBlocks)
select_tiles(const __grid_constant__ WaveletJob<Key> job) {
  DIMWISE_PATH("a tile of long windows");
  char* const memory = job.scratch ? job.scratch + blockIdx.x * job.tile_bytes
                                   : shared_memory() + job.kExchangedBytes;
  // With ranges and several tiles to a line, each block has one task.
  const int64_t pooled = job.ranges.starts ? job.tiles_in_a_pool() : 1;
  const int results = int(pooled * job.results_in_a_tile);
  const TileOfKeys<Key> tile(memory, int(pooled * job.keys_in_a_tile), results);
  DIMWISE_NO_UNROLL
  for (int64_t task = blockIdx.x; task < job.slices * job.tiles; task += gridDim.x) {
    const int64_t slice = job.ranges.starts ? task / job.tiles : task % job.slices;
    const int64_t index = job.ranges.starts ? task % job.tiles : task / job.slices;
    const int64_t first = index * job.results_in_a_tile;
    if (index % pooled == 0 && first < job.groups.steps) {
      select_in_tile<Ranks>(job, tile, job.offsets_of(slice), first,
                            int(min(job.groups.steps - first, int64_t{results})));
    }
  }
}

template <class Key, bool Ranks = false>
void slide_long(const WindowJob<Key>& common, Context& context, const StepRanges& ranges = {},
                const RankRule& rule = {}) {
  const WindowBounds& window = common.window;
  const int64_t steps = common.groups.steps, covered = min(window.size(), window.length);
  // A thread needs a few results to pay for the barriers of each bit.
  const int64_t threads = tuning().block_threads;
  int64_t results = min(round_up(max(covered, 4 * threads), threads), steps);
  int64_t keys = min(results + covered - 1, window.length), tiles = ceil_div(steps, results);
  const int64_t most_tiles =
      min(min(tuning().row_blocks, int64_t{512}) / common.slices, steps / (4 * threads));
  const bool pools = ranges.starts && most_tiles > 1;
  if (pools) {
    tiles = int64_t(std::bit_floor(uint64_t(most_tiles)));
    results = ceil_div(steps, tiles), keys = 2 * results;
  }
  if ((pools ? tiles * keys : keys) >= INT32_MAX - kMaxBlockThreads)
    throw std::runtime_error("dimwise: a window is too long for a quantile or rank on CUDA");
  WaveletJob<Key> job{common,       {0, block_bits()},
                      int(results), int(keys),
                      tiles,        TileOfKeys<Key>::bytes_for(keys, results),
                      nullptr,      ranges,
                      rule};
  int64_t blocks = min(job.slices * job.tiles, tuning().row_blocks), shared = job.kExchangedBytes;
  if (!pools &&
      job.tile_bytes + shared <= min(2 * tuning().tile_bytes, int64_t{kMostSharedBytes})) {
    shared += job.tile_bytes;
  } else {
    // Keep about one block for each SM, even if that exceeds the usual limit on scratch memory.
    constexpr int64_t kFewestBlocks = 128;
    const int64_t input_bytes =
        job.slices * window.length * size_of(job.layout.operands[kInput].dtype);
    if (!pools)
      blocks = min(blocks, max(scratch_limit(input_bytes) / job.tile_bytes, kFewestBlocks));
    job.scratch = static_cast<char*>(context.scratch(blocks * job.tile_bytes));
  }
  launch(select_tiles<Key, Ranks>, {blocks, int(threads), shared}, job, context.stream());
}

}  // namespace dimwise::DIMWISE_TARGET::selection
