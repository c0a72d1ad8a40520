// Selects from slices that are too long for shared memory, by a radix selection: each pass over the
// input finds the next digit of the wanted keys, from the top. Three passes find float32 keys.
//
// A pass counts the keys that match a target's digits so far, in one histogram for each target, so
// up to 16 quantiles share it. The last pass also notes the first position in each bin.
//
// One block makes all the passes over a group, unless that would leave the card idle. The group is
// then cut into parts, and each pass is a launch. Its blocks add their histograms to one in global
// memory, which the last of them to finish searches.
#pragma once

#include "cuda/atomics.h"
#include "cuda/select/job.h"

namespace dimwise::DIMWISE_TARGET::selection {

// A lane of a warp stands for each target, and a quantile has two.
inline constexpr int kLayersInAPass = kWarp / 2;

// The state of one slice's targets, in the order of their ranks.
template <class Key>
struct RadixSearch {
  // The least key with the digits found so far. Passes read and write the two arrays by turns.
  Key prefixes[2][kWarp];
  // The rank among the keys that have the prefix. The last pass leaves the first position here.
  uint64_t ranks[kWarp];
  int64_t highest;        // the number of keys that are kHighest
  uint8_t places[kWarp];  // where each side of each layer is in the order of ranks
};

// The words of one slice's histograms in a pass. Targets with the same prefix use the histogram of
// the first of them. After the bins come the total of every kWarp bins, the number of keys that are
// kHighest, and, if the pass locates, the distance of each bin's first key from the end.
struct Histograms {
  int shift, bits;  // the digit's place in a key
  int bins;         // in all the histograms
  bool locates;

  DIMWISE_INLINE int totals() const { return bins; }
  DIMWISE_INLINE int highest() const { return bins + bins / kWarp; }
  DIMWISE_INLINE int firsts() const { return highest() + 1; }
  DIMWISE_INLINE int words() const { return firsts() + (locates ? bins : 0); }
};

template <class Key>
struct PassJob : Job<Key> {
  static constexpr int kBatch = 64 / sizeof(Key);  // the keys that a thread loads at once
  static constexpr int kMostPasses = 12;

  Teams block{};  // A block takes a strip of slices, with a thread across for each.
  int64_t strips = 0;
  int64_t above = 0;        // Groups of at most this size are not this kernel's.
  int64_t spacing = 0;      // A strip has a block for every so many positions.
  int64_t part_length = 0;  // Groups are cut into parts of about this length,
  int64_t most_uncut = 0;   // if they are longer than this.

  int64_t first_layer = 0;
  int layers = 0, sides = 0;
  int pass = 0, passes = 0;
  Histograms histograms[kMostPasses]{};
  int pitch = 0;  // the words that a slice's histograms have room for

  // Each strip of a cut group has a record: a count of finished blocks, searches, and histograms.
  char* records = nullptr;
  int64_t record_bytes = 0;

  DIMWISE_INLINE int targets() const { return layers * sides; }
  // The bytes before the histograms, in a record and in shared memory.
  DIMWISE_INLINE int header_bytes() const {
    return 16 + block.width() * int(sizeof(RadixSearch<Key>));
  }
};

// A block's share of a group.
struct GroupShare {
  int64_t group, size;
  int64_t begin, end;  // counted from the group's start
  uint32_t parts;
};

// The blocks whose positions a group covers share it. Returns false if this one is not needed.
template <class Key>
__device__ __forceinline__ bool find_share(const PassJob<Key>& job, int64_t cell,
                                           GroupShare& share) {
  share.group = SizeClass::group_at(job.groups, cell * job.spacing);
  if (share.group < 0) return false;
  const int64_t start = job.groups.start_or_end(share.group), size = job.groups.size(share.group);
  if (size <= job.above) return false;
  const int64_t first_cell = ceil_div(start, job.spacing);
  int64_t length = size;
  if (size > job.most_uncut) {
    const int64_t cells = ceil_div(start + size, job.spacing) - first_cell;
    length = max(job.part_length, round_up(ceil_div(size, cells), kWarp));
  }
  share.size = size, share.parts = uint32_t(ceil_div(size, length));
  share.begin = (cell - first_cell) * length, share.end = min(share.begin + length, size);
  return share.begin < size;
}

// The first of a search's ordered prefixes that is at least `prefix`, or the last.
template <class Key>
__device__ __forceinline__ int lower_bound(const Key* prefixes, Key prefix) {
  const Key* first = prefixes;
  DIMWISE_UNROLL
  for (int gap = kWarp / 2; gap > 0; gap /= 2) first += first[gap - 1] < prefix ? gap : 0;
  return int(first - prefixes);
}

// Adds the thread's keys of a run to its slice's histograms.
template <class Key>
__device__ __forceinline__ void count_digits(const PassJob<Key>& job, int pass, const Run& run,
                                             const Key* prefixes, uint32_t* words) {
  using Span = typename Job<Key>::Span;
  constexpr int kBatch = PassJob<Key>::kBatch;
  const Histograms histograms = job.histograms[pass];
  const int shift = histograms.shift, depth = job.block.depth(), size = int(run.size);
  // A key matches a prefix if it exceeds it by at most `span`.
  const Span span = ~Span{0} >> (8 * sizeof(Key) - shift - histograms.bits);
  uint32_t distinct = 1;  // the targets that have a histogram
  int histogram_count = 1;
  for (int target = 1; target < job.targets(); ++target) {
    if (prefixes[target] != prefixes[target - 1]) distinct |= 1u << target, ++histogram_count;
  }

  // Passes go in opposite directions, so each starts on what the last one left in the L2 cache. The
  // last goes forwards, where a bin's first position seldom changes.
  const bool is_backwards = (job.passes - pass) % 2 == 0;
  const int batches = (size + depth * kBatch - 1) / kBatch >> job.block.depth_bits;
  int highest = 0;
  DIMWISE_NO_UNROLL
  for (int turn = 0; turn < batches; ++turn) {
    const int first =
        (is_backwards ? batches - 1 - turn : turn) * depth * kBatch + job.block.along();
    Key keys[kBatch];
    job.load(run, first, depth, keys);
    DIMWISE_UNROLL
    for (Key& key : keys) key = job.key(key);

    if (pass == 0) {
      DIMWISE_UNROLL
      for (const Key key : keys) {
        atomic_add(words + uint32_t((Span(key) - Span(Job<Key>::kLowest)) >> shift), 1u);
        highest += key == Job<Key>::kHighest;
      }
      continue;
    }
    const auto count = [&](int k, int target) {
      const int bin = (target << histograms.bits) + int((Span(keys[k]) & span) >> shift);
      atomic_add(words + bin, 1u);
      if (histograms.locates)
        atomic_max(words + histograms.firsts() + bin, uint32_t(max(size - first - k * depth, 0)));
    };
    // Comparing with a few prefixes in turn takes fewer instructions than searching among them.
    constexpr int kFewPrefixes = 3;
    if (histogram_count <= kFewPrefixes) {
      DIMWISE_NO_UNROLL
      for (uint32_t rest = distinct; rest != 0; rest &= rest - 1) {
        const int target = first_lane(rest);
        const auto prefix = Span(prefixes[target]);
        DIMWISE_UNROLL
        for (int k = 0; k < kBatch; ++k) {
          if (Span(Span(keys[k]) - prefix) <= span) count(k, target);
        }
      }
    } else {
      DIMWISE_PATH("a search among many prefixes");
      int targets[kBatch];
      DIMWISE_UNROLL
      for (int k = 0; k < kBatch; ++k) {
        const Key prefix = Key(Span(keys[k]) & ~span);
        const int target = lower_bound(prefixes, prefix);
        targets[k] = prefixes[target] == prefix ? target : -1;
      }
      DIMWISE_UNROLL
      for (int k = 0; k < kBatch; ++k) {
        if (targets[k] >= 0) count(k, targets[k]);
      }
    }
  }
  if (pass > 0) return;
  const int padding = batches * kBatch - job.block.share_of(size);
  if (highest > padding) atomic_add(words + histograms.highest(), uint32_t(highest - padding));
}

// Gives a search its targets, once the first pass has counted the NaN. A warp calls this.
template <class Key>
__device__ __forceinline__ void aim(const PassJob<Key>& job, int64_t size, int64_t highest,
                                    RadixSearch<Key>& search) {
  const int lane = own_lane();
  int64_t rank = INT64_MAX;
  if (lane < job.targets()) {
    const Target target = job.target(size, highest, job.first_layer + lane / job.sides);
    rank = max(target.rank, int64_t{0}) + (lane % job.sides == 1 && target.weight > 0);
  }
  int place = 0;
  DIMWISE_NO_UNROLL
  for (int other = 0; other < job.targets(); ++other) {
    const int64_t theirs = shuffle(rank, other);
    place += theirs < rank || (theirs == rank && other < lane);
  }
  if (lane < job.targets()) search.places[lane] = uint8_t(place), search.ranks[place] = rank;
  if (lane == 0) search.highest = highest;
}

// Finds a target's next digit. word(i) reads the slice's histograms. A warp calls this.
template <class Key, class Word>
__device__ __forceinline__ void find_digit(const PassJob<Key>& job, int pass, int64_t size,
                                           int target, RadixSearch<Key>& search, const Word& word) {
  using Span = typename Job<Key>::Span;
  const Histograms histograms = job.histograms[pass];
  const Key prefix = search.prefixes[pass % 2][target];
  const int lane = own_lane();
  const int first_bin = lower_bound(search.prefixes[pass % 2], prefix) << histograms.bits;
  const int totals = (1 << histograms.bits) / kWarp, share = max(totals / kWarp, 1);
  int total = histograms.totals() + first_bin / kWarp;
  uint64_t rank = search.ranks[target];
  if (share > 1) {
    uint64_t sum = 0;
    in_batches<2>(share, [&](int i) { sum += word(total + lane * share + i); });
    total += find_bin(sum, rank) * share;
  }
  total += find_bin(lane < (share > 1 ? share : totals) ? word(total + lane) : 0, rank);
  int bin = (total - histograms.totals()) * kWarp;
  bin += find_bin(word(bin + lane), rank);

  sync_warp();
  if (lane > 0) return;
  search.prefixes[1 - pass % 2][target] =
      Key(Span(prefix) + (Span(bin - first_bin) << histograms.shift));
  search.ranks[target] = histograms.locates ? size - word(histograms.firsts() + bin) : rank;
}

template <class Key>
DIMWISE_LARGE_KERNEL select_in_passes(const __grid_constant__ PassJob<Key> job) {
  using Search = RadixSearch<Key>;
  const int64_t strip = blockIdx.x % uint32_t(job.strips);
  GroupShare share;
  if (!find_share(job, blockIdx.x / uint32_t(job.strips), share)) return;
  const bool is_cut = share.parts > 1;
  if (!is_cut && job.pass > 0) return;

  const int thread = int(threadIdx.x), threads = int(blockDim.x), warps = threads / kWarp;
  const int64_t first_slice = strip * job.block.width();
  const int width = int(min(job.slices - first_slice, int64_t{job.block.width()}));
  const int64_t start = job.groups.start_or_end(share.group);
  char* const record =
      is_cut ? job.records + (start / (job.most_uncut + 1) * job.strips + strip) * job.record_bytes
             : nullptr;
  const auto searches_in = [](char* header) { return reinterpret_cast<Search*>(header + 16); };
  const auto copy_searches = [&](char* from, char* to) {
    for (int i = 2 + thread; i < job.header_bytes() / 8; i += threads)
      reinterpret_cast<uint64_t*>(to)[i] = reinterpret_cast<uint64_t*>(from)[i];
  };
  Search* const searches = searches_in(shared_memory());
  uint32_t* const words = reinterpret_cast<uint32_t*>(shared_memory() + job.header_bytes());
  const auto merged = [&](int column) {
    return reinterpret_cast<uint64_t*>(record + job.header_bytes()) + column * job.pitch;
  };

  if (job.pass > 0) {
    copy_searches(record, shared_memory());
  } else {
    // Prefixes past the last target are kHighest, which ends a lower_bound() before them.
    for (int i = thread; i < width * kWarp; i += threads) {
      Search& search = searches[i / kWarp];
      search.prefixes[0][i % kWarp] = search.prefixes[1][i % kWarp] =
          i % kWarp < job.targets() ? Job<Key>::kLowest : Job<Key>::kHighest;
    }
  }

  DIMWISE_NO_UNROLL
  for (int pass = job.pass; pass < job.passes; ++pass) {
    const Histograms histograms = job.histograms[pass];
    // Calls f(column, i) for each i below `count`, in each of the strip's slices.
    const auto for_words = [&](int count, const auto& f) {
      const int team = threads >> job.block.width_bits, column = thread / team;
      if (column >= width) return;
      for (int i = thread % team; i < count; i += team) f(column, i);
    };
    for_words(histograms.words(), [&](int column, int i) { words[column * job.pitch + i] = 0; });
    __syncthreads();
    if (const int column = job.block.across(); column < width) {
      const Run run{job.offsets_of(first_slice + column)[kInput], start + share.begin,
                    share.end - share.begin};
      count_digits(job, pass, run, searches[column].prefixes[pass % 2], words + column * job.pitch);
    }
    __syncthreads();
    for_words(histograms.bins / kWarp, [&](int column, int i) {
      uint32_t* const own = words + column * job.pitch;
      uint32_t total = 0;
      // Each thread starts in another bank.
      for (int k = 0; k < kWarp; ++k) total += own[i * kWarp + (i + k) % kWarp];
      own[histograms.totals() + i] = total;
    });
    __syncthreads();

    if (is_cut) {
      DIMWISE_PATH("a group cut into parts");
      for_words(histograms.words(), [&](int column, int i) {
        const uint64_t word = words[column * job.pitch + i];
        if (word == 0) return;
        if (i < histograms.firsts()) return void(atomic_add(merged(column) + i, word));
        atomic_max(merged(column) + i, word + (share.size - share.end));
      });
      __syncthreads();
      uint32_t& finished = *reinterpret_cast<uint32_t*>(shared_memory());
      if (thread == 0) finished = fetch_add_acq_rel(reinterpret_cast<uint32_t*>(record), 1) + 1;
      __syncthreads();
      if (finished < share.parts) return;
    }

    const auto word = [&](int column, int i) -> uint64_t {
      return is_cut ? merged(column)[i] : words[column * job.pitch + i];
    };
    if (pass == 0) {
      for (int column = own_warp(); column < width; column += warps)
        aim(job, share.size, int64_t(word(column, histograms.highest())), searches[column]);
      __syncthreads();
    }
    DIMWISE_NO_UNROLL
    for (int task = own_warp(); task < width * job.targets(); task += warps) {
      const int column = task / job.targets();
      find_digit(job, pass, share.size, task % job.targets(), searches[column],
                 [&](int i) { return word(column, i); });
    }
    __syncthreads();

    if (!is_cut) continue;
    // The next launch finds the record as the first one did, but for the searches.
    for_words(histograms.words(), [&](int column, int i) { merged(column)[i] = 0; });
    if (thread == 0) *reinterpret_cast<uint32_t*>(record) = 0;
    if (pass + 1 < job.passes) return copy_searches(shared_memory(), record);
  }

  DIMWISE_NO_UNROLL
  for (int task = thread; task < width * job.layers; task += threads) {
    const int column = task / job.layers, layer = task % job.layers;
    const Search& search = searches[column];
    const auto place = [&](int side) {
      return search.places[layer * job.sides + side * (job.sides - 1)];
    };
    const Key* const keys = search.prefixes[job.passes % 2];
    job.write(true, job.result_of(first_slice + column, share.group, job.first_layer + layer),
              job.target(share.size, search.highest, job.first_layer + layer),
              {keys[place(0)], keys[place(1)]}, share.size, search.highest,
              [&](int side, Key) { return start + int64_t(search.ranks[place(side)]); });
  }
}

// The leading bits of a key that can differ between two numbers of this dtype.
template <class Key>
int significant_bits(DType dtype) {
  if (dtype == DType::Half) return 19;
  if (dtype == DType::BFloat16 || size_of(dtype) == 1) return 16;
  if (size_of(dtype) == sizeof(Key)) return 8 * sizeof(Key);
  return sizeof(Key) == 4 ? 24 : 43;
}

// Chooses the strip and the digits, so that the histograms fit shared memory in the fewest passes.
template <class Key>
void choose_digits(PassJob<Key>& job) {
  const bool locates = job.wants(Ranking::kLowIndex);
  // The widest digit for which each slice of the strip has room for so many histograms.
  const auto widest = [&](int count) {
    const int words = (most_shared_bytes() - job.header_bytes()) / 4 / job.block.width() - 2;
    return ceil_log2(int64_t{words} * kWarp / (kWarp + 1) / count + 1) - 1;
  };
  const int later_count = job.targets() * (locates ? 2 : 1);
  const int sector_bits = ceil_log2(32 / sizeof(Key));
  job.block.width_bits = min(ceil_log2(job.columns()), sector_bits);
  while (job.block.width_bits > 0 && widest(later_count) < 7) --job.block.width_bits;
  job.block.depth_bits =
      min(block_bits() + 2, ceil_log2(kLargeBlockThreads)) - job.block.width_bits;

  // A wide strip would spend more on merging large histograms than on another pass.
  const int later = min(widest(later_count), job.block.width_bits == sector_bits ? 8 : 11);
  int left = significant_bits<Key>(job.layout.operands[kInput].dtype);
  job.passes = 1 + int(ceil_div(left - min(widest(1), 14), later));
  int shift = 8 * int(sizeof(Key)) - left;
  for (int pass = job.passes - 1; pass >= 0; --pass) {
    const int bits = pass == 0 ? left : min(later, left / (pass + 1));
    job.histograms[pass] = {shift, bits, (pass == 0 ? 1 : job.targets()) << bits,
                            locates && pass + 1 == job.passes};
    // An odd pitch puts the same bin of each slice in another bank.
    job.pitch = max(job.pitch, job.histograms[pass].words() | 1);
    left -= bits, shift += bits;
  }
}

// Selects from the groups of more than `above` steps.
template <class Key>
void select_long(const Job<Key>& common, int64_t above, Context& context) {
  PassJob<Key> job{common};
  const Groups& groups = job.groups;
  const Interpolation interpolation = job.ranking.interpolation;
  job.sides =
      interpolation == Interpolation::Linear || interpolation == Interpolation::Midpoint ? 2 : 1;
  job.layers = int(min(job.ranking.layers, int64_t{kLayersInAPass}));
  choose_digits(job);
  job.strips = ceil_div(job.slices, job.block.width());
  job.record_bytes = job.header_bytes() + job.block.width() * job.pitch * int64_t{8};

  // Two blocks fit each of an H100's SMs. A part's length must leave its counts within 32 bits.
  const int64_t blocks = max(tuning().column_blocks / 3, int64_t{4});
  const int64_t most_length = 1 << 29;
  const int64_t batch = job.block.depth() * PassJob<Key>::kBatch;
  const int64_t even_length = ceil_div(groups.steps, max(blocks / job.strips, int64_t{1}));
  job.part_length = min(round_up(even_length, batch), most_length);
  // No two cut groups start within most_uncut steps, so raising it bounds the number of records.
  const int64_t input_bytes =
      job.slices * groups.steps * size_of(job.layout.operands[kInput].dtype);
  const int64_t affordable = scratch_limit(input_bytes) / (job.strips * job.record_bytes);
  job.most_uncut = job.part_length;
  if (groups.offsets || affordable == 0)
    job.most_uncut = clamp(groups.steps / (affordable + 1), job.part_length, 2 * most_length);
  const int64_t records = min(groups.steps / (job.most_uncut + 1), groups.offsets ? INT64_MAX : 1);
  job.above = above;
  job.spacing = groups.offsets ? min(above, job.part_length)
                : records > 0  ? job.part_length
                               : groups.steps;
  if (const int64_t bytes = records * job.strips * job.record_bytes; bytes > 0) {
    job.records = static_cast<char*>(context.scratch(bytes));
    clear(job.records, bytes, context.stream());
  }

  const Grid grid{job.strips * ceil_div(groups.steps, job.spacing), job.block.threads(),
                  job.header_bytes() + job.block.width() * job.pitch * int64_t{4}};
  for (; job.first_layer < job.ranking.layers; job.first_layer += kLayersInAPass) {
    job.layers = int(min(job.ranking.layers - job.first_layer, int64_t{kLayersInAPass}));
    for (job.pass = 0; job.pass < (records > 0 ? job.passes : 1); ++job.pass)
      launch(select_in_passes<Key>, grid, job, context.stream());
  }
}

}  // namespace dimwise::DIMWISE_TARGET::selection
