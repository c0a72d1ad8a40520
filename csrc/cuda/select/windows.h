// Selection from windows. A thread searches short ones, for a stretch of results.
//
// A block takes a tile of long ones, and finds all of their keys together, a bit at a time (as in a
// wavelet matrix). For each bit it parts the tile's keys into those with a 0 and those with a 1,
// keeping their order. So a window's keys that still match stay adjacent, and two counts of the
// zeros say which part has its rank. The time for a result does not grow with the window.
#pragma once

#include "cuda/select/job.h"

namespace dimwise::DIMWISE_TARGET::selection {

template <class T>
struct Sliding : Selecting<T> {
  WindowBounds window;

  // The steps of the input that a result covers.
  __device__ __forceinline__ int64_t begin_of(int64_t step) const {
    return clamp(step + window.first, int64_t{0}, window.length);
  }
  __device__ __forceinline__ int64_t end_of(int64_t step) const {
    return clamp(step + window.last + 1, int64_t{0}, window.length);
  }
};

// Each result is the first guess for the next.
template <class T>
DIMWISE_KERNEL(2)
select_stretch(const __grid_constant__ Sliding<T> job) {
  Place place;
  if (!job.find(place) || !place.writes) return;
  const int64_t share = ceil_div(job.length, job.teams.depth());
  const int64_t first = place.part * job.length + job.teams.along() * share;
  const int64_t last = min(first + share, min((place.part + 1) * job.length, job.groups.steps));
  typename KeysOf<T>::Key guess = 0;
  DIMWISE_NO_UNROLL
  for (int64_t step = first; step < last; ++step) {
    const int64_t begin = job.begin_of(step), end = job.end_of(step);
    Search<T> search{.probe = guess};
    while (!search.is_done())
      job.advance(search, 0, end - begin, job.census(place, begin, end, 1, search));
    guess = search.low;
    job.write(search, [&](Slot slot) { return job.at_step(place, slot, step); });
  }
}

// A rank among the keys at places [begin, end) of a tile. Negative if it is not wanted.
struct Query {
  int begin, end, rank;
};

// A block's memory.
template <class Key>
struct TileOfKeys {
  struct Entry {
    Key key;
    int step;  // from the tile's first
  };
  struct Result {
    Query low, high;
    int missing;
  };

  Entry *entries, *parted;
  Result* results;
  int* counts;  // of what was last marked, before each place and past the last

  static constexpr int64_t bytes_for(int64_t keys, int64_t results) {
    return round_up(
        keys * (2 * sizeof(Entry) + sizeof(int)) + results * sizeof(Result) + sizeof(int), 128);
  }
  __device__ __forceinline__ TileOfKeys(char* memory, int keys, int result_count)
      : entries(reinterpret_cast<Entry*>(memory)),
        parted(entries + keys),
        results(reinterpret_cast<Result*>(parted + keys)),
        counts(reinterpret_cast<int*>(results + result_count)) {}

  // Counts the first `count` entries whose keys are marked. The whole block calls it.
  template <class F>
  __device__ __forceinline__ int count_marked(int count, const Teams& block,
                                              const F& is_marked) const {
    // An odd share keeps the threads in different banks.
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

  // Once the `zeros` are counted, follows a query into the part that has its rank.
  __device__ __forceinline__ void follow(Query& query, int zeros) const {
    if (query.rank < 0) return;
    const int before = counts[query.begin], through = counts[query.end];
    query = query.rank < through - before
                ? Query{before, through, query.rank}
                : Query{zeros + (query.begin - before), zeros + (query.end - through),
                        query.rank - (through - before)};
  }

 private:
  struct Counter {
    __device__ __forceinline__ static void merge(int& count, int later) { count += later; }
  };
};

template <class T>
struct Parting : Sliding<T> {
  using Tile = TileOfKeys<typename KeysOf<T>::Key>;
  static constexpr int kExchangedBytes = 128;  // for scan_team(), at the start of shared memory

  Teams block;
  int results_in_a_tile, keys_in_a_tile;
  int64_t tiles;  // of a line
  int64_t tile_bytes;
  char* scratch;  // a tile for each block, unless shared memory holds it
};

// For `count` results of a line, from step `first` on.
template <class T>
__device__ __forceinline__ void select_in_tile(const Parting<T>& job,
                                               typename Parting<T>::Tile tile, const Place& place,
                                               int64_t first, int count) {
  using Keys = KeysOf<T>;
  using Key = typename Keys::Key;
  const Ranking& ranking = job.ranking;
  const int64_t origin = job.begin_of(first);
  const int length = int(job.end_of(first + count - 1) - origin);
  const auto for_each = [&](int total, const auto& f) {
    DIMWISE_NO_UNROLL
    for (int i = int(threadIdx.x); i < total; i += int(blockDim.x)) f(i);
  };
  const auto target_of = [&](int i) {
    return ranking.target(job.end_of(first + i) - job.begin_of(first + i), tile.results[i].missing,
                          job.fraction(0));
  };

  for_each(length, [&](int i) {
    tile.entries[i] = {Keys(ranking).key(bit_cast<Key>(job.template read<T>(place, 0, origin + i))),
                       i};
  });
  __syncthreads();
  tile.count_marked(length, job.block, [](Key key) { return Keys::is_missing(key); });
  for_each(count, [&](int i) {
    const int begin = int(job.begin_of(first + i) - origin),
              end = int(job.end_of(first + i) - origin);
    auto& result = tile.results[i];
    result.missing = tile.counts[end] - tile.counts[begin];
    const Target target = target_of(i);
    result.low = {begin, end, int(target.rank)};
    result.high = {begin, end, target.weight > 0 ? int(target.rank) + 1 : -1};
  });
  __syncthreads();

  DIMWISE_NO_UNROLL
  for (int bit = 8 * sizeof(Key) - 1; bit >= 0; --bit) {
    const auto has_zero = [bit](Key key) { return ((key ^ Keys::kLowest) >> bit & 1) == 0; };
    const int zeros = tile.count_marked(length, job.block, has_zero);
    if (0 < zeros && zeros < length) {
      for_each(count, [&](int i) {
        tile.follow(tile.results[i].low, zeros), tile.follow(tile.results[i].high, zeros);
      });
      for_each(length, [&](int i) {
        const auto entry = tile.entries[i];
        tile.parted[has_zero(entry.key) ? tile.counts[i] : zeros + (i - tile.counts[i])] = entry;
      });
      auto* const next = tile.parted;
      tile.parted = tile.entries, tile.entries = next;
    }
    __syncthreads();
  }

  // A query's keys are now equal, and still in the order of their steps.
  for_each(count, [&](int i) {
    const auto& result = tile.results[i];
    Search<T> found;
    found.is_gap = result.low.rank < 0;
    if (found.is_gap) {
      found.weight = ranking.in_a_gap(result.low.end - result.low.begin, result.missing);
    } else {
      const auto low = tile.entries[result.low.begin];
      const auto high = result.high.rank < 0 ? low : tile.entries[result.high.begin];
      found.low = low.key, found.high = high.key, found.weight = target_of(i).weight;
      found.firsts[0] = origin + low.step, found.firsts[1] = origin + high.step;
    }
    job.write(found, [&](Slot slot) { return job.at_step(place, slot, first + i); });
  });
  __syncthreads();  // before the next tile overwrites this
}

template <class T>
DIMWISE_KERNEL(kResidentBlocks)
select_tiles(const __grid_constant__ Parting<T> job) {
  DIMWISE_PATH("a tile of long windows");
  char* const memory = job.scratch ? job.scratch + blockIdx.x * job.tile_bytes
                                   : shared_memory() + job.kExchangedBytes;
  const typename Parting<T>::Tile tile(memory, job.keys_in_a_tile, job.results_in_a_tile);
  DIMWISE_NO_UNROLL
  for (int64_t task = blockIdx.x; task < job.slices * job.tiles; task += gridDim.x) {
    const int64_t slice = task % job.slices, first = task / job.slices * job.results_in_a_tile;
    select_in_tile(job, tile, {0, slice, job.layout.slice_offsets(slice), true}, first,
                   int(min(job.groups.steps - first, int64_t{job.results_in_a_tile})));
  }
}

template <class T>
void slide_as(const Ranking& ranking, const WindowBounds& window, const Plan& plan,
              Context& context) {
  const Sliding<T> sliding{{{{.steps = plan.length}, plan, kInput, 1}, ranking}, window};
  // Two passes over a window of a block's length take as many instructions as the bits of a tile.
  const int64_t covered = min(window.size(), window.length);
  if (covered <= tuning().block_threads)
    return launch(select_stretch<T>, sliding.blocks(), 0, sliding, context.stream());

  const int64_t results = min(round_up(covered, tuning().block_threads), plan.length);
  const int64_t keys = min(results + covered - 1, window.length);
  if (keys >= INT32_MAX - kMaxBlockThreads)
    throw std::runtime_error("dimwise: a window is too long for a quantile on CUDA");
  Parting<T> job{sliding,
                 {0, block_bits()},
                 int(results),
                 int(keys),
                 ceil_div(plan.length, results),
                 Parting<T>::Tile::bytes_for(keys, results),
                 nullptr};
  int64_t blocks = min(job.slices * job.tiles, tuning().row_blocks), shared = job.kExchangedBytes;
  if (job.tile_bytes + shared <= min(2 * tuning().tile_bytes, int64_t{kMostSharedBytes})) {
    shared += job.tile_bytes;
  } else {
    constexpr int64_t kFewestBlocks = 128;  // one for each SM, though that may take more memory
    const int64_t input_bytes = job.slices * window.length * size_of(plan.operands[kInput].dtype);
    blocks = min(blocks, max(scratch_for(input_bytes) / job.tile_bytes, kFewestBlocks));
    job.scratch = static_cast<char*>(context.scratch(blocks * job.tile_bytes));
  }
  launch(select_tiles<T>, blocks, int(shared), job, context.stream());
}

}  // namespace dimwise::DIMWISE_TARGET::selection
