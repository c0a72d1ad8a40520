// Selects from up to 64 steps: one thread sorts the keys in its registers, by a sorting network.
// A warp stages its 32 slices in shared memory first, so that rows too are read in whole sectors.
#pragma once

#include "cuda/select/job.h"

namespace dimwise::DIMWISE_TARGET::selection {

inline constexpr int kLargestNetwork = 64;

// Calls f.template operator()<N>() with the smallest network that holds `size` keys.
template <int N = 8, class F>
void with_network(int64_t size, const F& f) {
  if constexpr (N < kLargestNetwork) {
    if (size > N) return with_network<2 * N>(size, f);
  }
  f.template operator()<N>();
}

// The blocks that must fit an SM, which leaves a thread over 60 registers besides its keys.
template <class Key, int N>
inline constexpr int kResidentNetworks = N * sizeof(Key) <= 64    ? 3
                                         : N * sizeof(Key) <= 256 ? 2
                                                                  : 1;

template <class Key>
__device__ __forceinline__ void compare_exchange(Key& first, Key& second) {
  const Key a = first, b = second;
  first = a < b ? a : b, second = a < b ? b : a;
}

// N keys in order. Every index into them is a constant, which keeps them in registers.
template <class Key, int N>
class SortedKeys {
 public:
  // Sorts key_at(0) to key_at(size - 1), by Batcher's odd-even merge sort ("Sorting networks and
  // their applications", 1968).
  template <class KeyAt>
  __device__ __forceinline__ SortedKeys(int size, const KeyAt& key_at) {
    DIMWISE_UNROLL
    for (int i = 0; i < N; ++i) keys_[i] = i < size ? key_at(i) : kHighest;
    sort<N>(keys_);
  }

  // How many of the first `size` keys are kHighest. Usually the last of them is not, and so none
  // is.
  __device__ __forceinline__ int count_highest(int size) const {
    if (size == 0 || at<N>(keys_, size - 1) != kHighest) return 0;
    int count = size - N;
    DIMWISE_UNROLL
    for (const Key key : keys_) count += key == kHighest;
    return count;
  }

  __device__ __forceinline__ KeyPair<Key> operator[](const Target& target) const {
    const Key low = at<N>(keys_, int(target.rank));
    if (target.weight == 0) return {low, low};
    return {low, at<N>(keys_, int(target.rank) + 1)};
  }

  // Removes one copy of `leaving`, which must be there, and inserts `entering`.
  __device__ __forceinline__ void replace(Key leaving, Key entering) {
    Key before = Job<Key>::kLowest;
    DIMWISE_UNROLL
    for (int i = 0; i < N; ++i) {
      const Key own = keys_[i], next = i + 1 < N ? keys_[i + 1] : kHighest;
      const Key kept = own < leaving ? own : next;
      keys_[i] = max(before, min(kept, entering));
      before = kept;
    }
  }

 private:
  static constexpr Key kHighest = Job<Key>::kHighest;

  template <int Count>
  __device__ __forceinline__ static void sort(Key* keys) {
    if constexpr (Count > 1)
      sort<Count / 2>(keys), sort<Count / 2>(keys + Count / 2), merge<Count, 1>(keys);
  }
  // Merges the two sorted halves of `Count` keys that lie `Gap` apart.
  template <int Count, int Gap>
  __device__ __forceinline__ static void merge(Key* keys) {
    if constexpr (Count == 2) {
      compare_exchange(keys[0], keys[Gap]);
    } else {
      merge<Count / 2, 2 * Gap>(keys), merge<Count / 2, 2 * Gap>(keys + Gap);
      DIMWISE_UNROLL
      for (int i = 1; i + 1 < Count; i += 2) compare_exchange(keys[i * Gap], keys[(i + 1) * Gap]);
    }
  }
  // keys[rank % Count], by a tree of selections.
  template <int Count>
  __device__ __forceinline__ static Key at(const Key* keys, int rank) {
    if constexpr (Count == 1) {
      return keys[0];
    } else {
      const Key lower = at<Count / 2>(keys, rank), upper = at<Count / 2>(keys + Count / 2, rank);
      return rank & Count / 2 ? upper : lower;
    }
  }

  Key keys_[N];
};

template <class Key>
struct NetworkJob : Job<Key> {
  SizeClass sizes;
  int loader_bits;  // log2 of the lanes that stage one slice together
  int pitch;
};

template <class Key, int N>
DIMWISE_KERNEL((kResidentNetworks<Key, N>))
select_by_network(const __grid_constant__ NetworkJob<Key> job) {
  DIMWISE_PATH("a network");
  const auto [slice, candidate] =
      job.item(int64_t{blockIdx.x} * blockDim.x + threadIdx.x, job.sizes.candidates);
  const int64_t group = slice < job.slices ? job.sizes.group_of(job.groups, candidate) : -1;
  const Run run = job.run_of(slice, group);

  Key* const tile = reinterpret_cast<Key*>(shared_memory()) + threadIdx.x * job.pitch;
  const int loaders = 1 << job.loader_bits;
  DIMWISE_NO_UNROLL
  for (int turn = 0; turn < loaders; ++turn) {
    const int owner = turn * (kWarp >> job.loader_bits) + (own_lane() >> job.loader_bits);
    job.stage(loaders == 1 ? run : shuffle(run, owner), own_lane() & (loaders - 1), loaders,
              tile + (owner - own_lane()) * job.pitch);
  }
  wait_for_copies();
  sync_warp();
  if (group < 0) return;

  // The keys stay in the tile in their first order, where an index can be looked up.
  const int size = int(run.size);
  const SortedKeys<Key, N> sorted(size, [&](int i) { return tile[i] = job.key(tile[i]); });
  const int highest = sorted.count_highest(size);
  DIMWISE_NO_UNROLL
  for (int64_t layer = 0; layer < job.ranking.layers; ++layer) {
    const Target target = job.target(size, highest, layer);
    job.write(true, job.result_of(slice, group, layer), target, sorted[target], size, highest,
              [&](int, Key key) { return run.begin + first_holder(tile, size, key); });
  }
}

// Selects from every group of at most `most` steps, which a network must hold.
template <class Key>
void select_short(const Job<Key>& common, int64_t most, Context& context) {
  // Eight words to a lane make a warp's request span eight cache lines at most.
  const int loader_bits = common.columns() >= 8 ? 0 : ceil_log2(ceil_div(most, 8));
  const NetworkJob<Key> job{common, {common.groups, -1, most}, loader_bits, pitch_for(most, 1)};
  const int threads = int(min(tuning().block_threads, int64_t{512 / sizeof(Key)}));
  const Grid grid{ceil_div(job.slices * job.sizes.candidates, threads), threads,
                  int64_t{threads} * job.pitch * int(sizeof(Key))};
  with_network(most,
               [&]<int N>() { launch(select_by_network<Key, N>, grid, job, context.stream()); });
}

}  // namespace dimwise::DIMWISE_TARGET::selection
