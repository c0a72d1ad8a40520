// Selects from slices that fit shared memory, and so reads them once. A team, which is a warp or a
// whole block, takes one slice.
//
// The team counts its keys in 256 bins that span the least and the greatest, and then does the same
// within the bin that holds the rank. Most data needs one or two such rounds to leave no more keys
// than a warp has lanes, and those are ranked by comparing all pairs.
#pragma once

#include "cuda/select/network.h"

namespace dimwise::DIMWISE_TARGET::selection {

template <class Key>
class KeysOnChip {
 public:
  static constexpr int kBinBits = 8, kBins = 1 << kBinBits, kPack = Pack<Key>::kSize;

  struct alignas(16) Workspace {
    // The first round's bins serve every rank. Keys outside a range are counted past its bins, in
    // a bin for each lane, which costs less than a branch.
    uint32_t outer_bins[kBins + kWarp], inner_bins[kBins + kWarp];
    Key candidates[kWarp], of_warps[kLargeBlockThreads / kWarp];
    int candidate_places[kWarp];
    uint32_t candidate_count;
  };

  // Turns `size` staged words into keys, and pads them to whole packs. All of a team's threads must
  // make the same calls.
  __device__ __forceinline__ KeysOnChip(const Job<Key>& job, Key* words, int size,
                                        Workspace& workspace, int threads)
      : keys_(words),
        work_(workspace),
        packs_((size + kPack - 1) / kPack),
        threads_(threads),
        own_(int(threadIdx.x) & (threads - 1)) {
    if (size + own_ < packs_ * kPack) words[size + own_] = job.padding_word();
    sync();
    // Adding 1 wraps kHighest to the bottom, so that neither NaN nor padding widens the bins.
    Key least = kHighest, past_greatest = kLowest;
    int below_highest = 0;
    for (int p = own_; p < packs_; p += threads_) {
      Pack<Key> pack = packs()[p];
      DIMWISE_UNROLL
      for (Key& key : pack.keys) {
        key = job.key(key);
        least = min(least, key), past_greatest = max(past_greatest, Key(Span(key) + 1));
        below_highest += key != kHighest;
      }
      packs()[p] = pack;
    }
    all_.least = fold<Fold::Min>(least);
    all_.span = Span(fold<Fold::Max>(past_greatest)) - 1 - Span(all_.least);
    all_.count = fold<Fold::Sum>(below_highest);
    sync();
  }

  __device__ __forceinline__ int below_highest() const { return all_.count; }

  __device__ __forceinline__ KeyPair<Key> find(const Target& target) {
    int rank = int(target.rank);
    if (rank < 0 || rank >= all_.count) return {kHighest, kHighest};
    Range range = all_;
    for (bool is_outer = true; range.count > kWarp && range.span > 0; is_outer = false)
      narrow(range, rank, is_outer);

    KeyPair<Key> found{range.least, range.least};
    if (range.span > 0) found = rank_candidates(range, rank);
    if (target.weight == 0) return {found.low, found.low};
    if (rank + 1 < range.count) return found;

    // The next rank is the least key above the range. The other keys wrap to greater distances.
    DIMWISE_PATH("the next rank is in another bin");
    const Span past = Span(range.least) + range.span + 1;
    Span nearest = ~Span{0};
    for_keys([&](Key key, int) { nearest = min(nearest, Span(Span(key) - past)); });
    return {found.low, Key(past + fold<Fold::Min>(nearest))};
  }

  __device__ __forceinline__ int first_holder(Key wanted) const {
    // If the key was among the last candidates, then so were all its copies.
    const bool has_it = own_lane() < candidates_ && work_.candidates[own_lane()] == wanted;
    int first = fold_warp<Fold::Min>(has_it ? work_.candidate_places[own_lane()] : INT32_MAX);
    if (first != INT32_MAX) return first;
    for_keys([&](Key key, int i) { first = key == wanted ? min(first, i) : first; });
    return fold<Fold::Min>(first);
  }

  // A bitonic sort in which every comparison ascends, so that keys past the end are never needed.
  __device__ __forceinline__ void sort() const {
    DIMWISE_PATH("a sort on chip");
    const int size = packs_ * kPack;
    for (int half = 1; half < size; half *= 2) {
      for (int gap = half; gap > 0; gap /= 2) {
        const int flip = gap == half ? 2 * half - 1 : gap;
        for (int pair = own_, i; (i = 2 * pair - (pair & (gap - 1))) < size; pair += threads_) {
          if ((i ^ flip) < size) compare_exchange(keys_[i], keys_[i ^ flip]);
        }
        sync();
      }
    }
  }

 private:
  using Span = typename Job<Key>::Span;
  static constexpr Key kLowest = Job<Key>::kLowest, kHighest = Job<Key>::kHighest;

  // The keys from `least` to `least + span`, of which there are `count`.
  struct Range {
    Key least;
    Span span;
    int count;
  };

  __device__ __forceinline__ Pack<Key>* packs() const {
    return reinterpret_cast<Pack<Key>*>(keys_);
  }
  __device__ __forceinline__ void sync() const {
    threads_ == kWarp ? sync_warp() : __syncthreads();
  }

  template <class F>
  __device__ __forceinline__ void for_keys(const F& f) const {
    in_batches<2>(share_of(packs_, own_, threads_), [&](int turn) {
      const int p = own_ + turn * threads_;
      const Pack<Key> pack = packs()[p];
      DIMWISE_UNROLL
      for (int k = 0; k < kPack; ++k) f(pack.keys[k], p * kPack + k);
    });
  }

  template <Fold Kind, class T>
  __device__ __forceinline__ T fold(T x) const {
    x = fold_warp<Kind>(x);
    if (threads_ == kWarp) return x;
    __syncthreads();
    if (own_lane() == 0) work_.of_warps[own_warp()] = Key(x);
    __syncthreads();
    const T identity = Kind == Fold::Sum ? 0 : x;
    return fold_warp<Kind>(own_lane() < threads_ / kWarp ? T(work_.of_warps[own_lane()])
                                                         : identity);
  }

  // Narrows a range to the bin that holds `rank`, from whose start `rank` then counts.
  __device__ __forceinline__ void narrow(Range& range, int& rank, bool is_outer) {
    DIMWISE_PATH("a histogram on chip");
    const int shift = max(bit_width(range.span) - kBinBits, 0);
    uint32_t* const bins = is_outer ? work_.outer_bins : work_.inner_bins;
    if (!is_outer || !has_outer_bins_) {
      sync();
      for (int bin = own_; bin < kBins; bin += threads_) bins[bin] = 0;
      sync();
      const int spare = kBins + own_lane();
      for_keys([&](Key key, int) {
        const Span distance = Span(key) - Span(range.least);
        atomic_add(bins + (distance <= range.span ? int(distance >> shift) : spare), 1u);
      });
      sync();
      has_outer_bins_ = true;
    }
    // Each warp searches the bins for itself, which saves a barrier.
    constexpr int kShare = kBins / kWarp;
    struct alignas(16) Share {
      int counts[kShare];
    };
    const Share share = reinterpret_cast<const Share*>(bins)[own_lane()];
    int total = 0;
    DIMWISE_UNROLL
    for (const int count : share.counts) total += count;
    int bin = find_bin(total, rank) * kShare;
    bin += find_bin(own_lane() < kShare ? int(bins[bin + own_lane()]) : 0, rank);

    const Span skipped = Span(bin) << shift;
    range = {Key(Span(range.least) + skipped),
             min(Span(range.span - skipped), Span((Span{1} << shift) - 1)), int(bins[bin])};
  }

  // The keys at `rank` and the next, in a range of at most kWarp keys.
  __device__ __forceinline__ KeyPair<Key> rank_candidates(const Range& range, int rank) {
    sync();
    if (own_ == 0) work_.candidate_count = 0;
    sync();
    for_keys([&](Key key, int i) {
      if (Span(Span(key) - Span(range.least)) > range.span) return;
      const uint32_t candidate = atomic_add(&work_.candidate_count, 1u);
      work_.candidates[candidate] = key, work_.candidate_places[candidate] = i;
    });
    sync();
    candidates_ = range.count;
    const Key own = own_lane() < range.count ? work_.candidates[own_lane()] : kLowest;
    int less = 0;
    for (int i = 0; i < range.count; ++i) less += work_.candidates[i] < own;
    return {fold_warp<Fold::Max>(less <= rank ? own : kLowest),
            fold_warp<Fold::Max>(less <= rank + 1 ? own : kLowest)};
  }

  Key* keys_;
  Workspace& work_;
  int packs_, threads_, own_;
  Range all_;  // the keys below kHighest
  int candidates_ = 0;
  bool has_outer_bins_ = false;
};

template <class Key>
struct OnChipJob : Job<Key> {
  SizeClass sizes;
  int team_bits = 5;      // log2 of a team's threads
  int slice_bits = 0;     // log2 of the slices in a tile, each of which has a team
  bool is_strip = false;  // whether those are adjacent columns, which the block stages together
  bool sorts = false;
  int pitch = 0;
};

template <class Key>
DIMWISE_LARGE_KERNEL select_on_chip(const __grid_constant__ OnChipJob<Key> job) {
  using Workspace = typename KeysOnChip<Key>::Workspace;
  const int teams = 1 << job.slice_bits, threads = 1 << job.team_bits;
  const int team = int(threadIdx.x) >> job.team_bits, own = int(threadIdx.x) & (threads - 1);
  Workspace* const workspaces = reinterpret_cast<Workspace*>(shared_memory());
  Key* const tile = reinterpret_cast<Key*>(workspaces + teams);

  DIMWISE_NO_UNROLL
  for (int64_t first = int64_t{blockIdx.x} * teams; first < job.slices * job.sizes.candidates;
       first += int64_t{gridDim.x} * teams) {
    int64_t slice, group;
    const auto take = [&](int member) {
      const Slices::Item item = job.item(first + member, job.sizes.candidates);
      slice = item.slice;
      group = slice < job.slices ? job.sizes.group_of(job.groups, item.index) : -1;
    };
    const int staged = job.is_strip ? int(threadIdx.x) & (teams - 1) : team;
    take(staged);
    job.stage_in_packs(job.run_of(slice, group),
                       job.is_strip ? int(threadIdx.x) >> job.slice_bits : own, threads,
                       tile + staged * job.pitch);
    if (job.is_strip) take(team);
    wait_for_copies();
    if (job.is_strip) {
      DIMWISE_PATH("a strip of columns on chip");
      __syncthreads();
    }

    if (group >= 0) {
      const int size = int(job.groups.size(group));
      Key* const own_keys = tile + team * job.pitch;
      KeysOnChip<Key> keys(job, own_keys, size, workspaces[team], threads);
      const int highest = size - keys.below_highest();
      // Sorted keys let each thread take its own layers.
      if (job.sorts) keys.sort();
      DIMWISE_NO_UNROLL
      for (int64_t layer = job.sorts ? own : 0; layer < job.ranking.layers;
           layer += job.sorts ? threads : 1) {
        const Target target = job.target(size, highest, layer);
        const int rank = max(int(target.rank), 0);
        const KeyPair<Key> found =
            job.sorts ? KeyPair<Key>{own_keys[rank], own_keys[rank + (target.weight > 0)]}
                      : keys.find(target);
        const bool writes = job.sorts || own == 0;
        job.write(writes, writes ? job.result_of(slice, group, layer) : Offsets{}, target, found,
                  size, highest, [&](int, Key key) {
                    return job.groups.start_or_end(group) + keys.first_holder(key);
                  });
      }
    }
    // The next tile overwrites this one.
    job.is_strip || threads > kWarp ? __syncthreads() : sync_warp();
  }
}

// The most steps that each of a tile's `slices` can have.
template <class Key>
int64_t capacity_on_chip(int slices = 1) {
  constexpr int64_t kPadding = 2 * kWarp;  // the most that pitch_for() adds
  const int64_t bytes = min(
      int64_t{most_shared_bytes()} / slices - int64_t{sizeof(typename KeysOnChip<Key>::Workspace)},
      4 * tuning().tile_bytes / slices);
  return bytes / int64_t{sizeof(Key)} - kPadding;
}

// Selects from the groups of a class, whose sizes are at most capacity_on_chip(). If the class is
// likely to be empty, a few blocks go through its candidates.
template <class Key>
void select_medium(const Job<Key>& common, const SizeClass& sizes, bool is_rare, Context& context) {
  // A sort takes about as many instructions as the searches for this many ranks.
  constexpr int64_t kRanksWorthASort = 20;
  // Each warp of a team repeats the search of the bins, so a thread needs this many keys.
  constexpr int64_t kShare = 256 / sizeof(Key);
  OnChipJob<Key> job{common, sizes};
  job.sorts = job.ranking.layers > kRanksWorthASort && !job.wants(Ranking::kLowIndex);

  const int64_t tasks = job.slices * sizes.candidates;
  const bool is_card_full = tasks >= tuning().enough_blocks;
  // A strip is a sector wide, or half that if no more fits.
  int strip_bits = min(ceil_log2(32 / sizeof(Key)), ceil_log2(job.columns() + 1) - 1);
  if (strip_bits > 0 && sizes.most > capacity_on_chip<Key>(1 << strip_bits)) --strip_bits;
  job.is_strip =
      is_card_full && strip_bits > 0 && sizes.most <= capacity_on_chip<Key>(1 << strip_bits);
  if (job.is_strip) {
    job.slice_bits = strip_bits;
  } else {
    const int wanted = ceil_log2(ceil_div(sizes.most, is_card_full ? kShare : kShare / 4));
    job.team_bits = clamp(wanted, 5, min(block_bits() + 2, ceil_log2(kLargeBlockThreads)));
    job.slice_bits = job.team_bits == 5 ? min(block_bits() - 5, 2) : 0;
  }
  job.pitch = pitch_for(sizes.most, job.is_strip ? kWarp >> strip_bits : KeysOnChip<Key>::kPack);

  const int64_t blocks = ceil_div(tasks, 1 << job.slice_bits);
  const int64_t slice_bytes = sizeof(typename KeysOnChip<Key>::Workspace) + job.pitch * sizeof(Key);
  launch(select_on_chip<Key>,
         {min(blocks, is_rare ? tuning().enough_blocks : INT32_MAX),
          1 << (job.team_bits + job.slice_bits), slice_bytes << job.slice_bits},
         job, context.stream());
}

}  // namespace dimwise::DIMWISE_TARGET::selection
