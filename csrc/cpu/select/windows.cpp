// Takes a Ranking, a window and a plan, and writes an order statistic of each sliding window. A
// line is processed in chunks.
//
// Short windows go through a sorting network, with neighbouring windows in the lanes. For longer
// ones, a radix sort ranks the chunk's keys once. A window is then a bit set of ranks, in which
// each step sets one bit and clears another, so the wanted member stays in or near the same word.
#include <array>

#include "cpu/memory/workspace.h"
#include "cpu/panels.h"
#include "cpu/select/engine.h"
#include "cpu/select/results.h"
#include "cpu/select/sorting.h"

namespace dimwise::DIMWISE_TARGET {
namespace selection {
namespace {

constexpr int64_t kResultsHeld = 1 << 14, kShortWindow = 24, kNetworkLanes = 64;

// kBitsOfBytes[byte][k] is the position of the set bit of `byte` that has k set bits below it.
constexpr auto kBitsOfBytes = [] {
  std::array<std::array<uint8_t, 8>, 256> places{};
  for (int byte = 0; byte < 256; ++byte) {
    for (int bit = 0, k = 0; bit < 8; ++bit) {
      if (byte >> bit & 1) places[byte][k++] = bit;
    }
  }
  return places;
}();

// Returns the position of the set bit that has k set bits below it. The method follows Vigna
// ("Broadword implementation of rank/select queries", 2008).
DIMWISE_INLINE int nth_bit(uint64_t word, uint64_t k) {
  constexpr uint64_t kOnes = 0x0101'0101'0101'0101;
  // Count the bits of each byte. The multiplication then makes byte j the count of bytes 0 to j.
  uint64_t counts = word - (word >> 1 & 0x55 * kOnes);
  counts = (counts & 0x33 * kOnes) + (counts >> 2 & 0x33 * kOnes);
  counts = ((counts + (counts >> 4)) & 0x0f * kOnes) * kOnes;
  // In each byte, 0x80 + k - count keeps its top bit if count <= k. The first byte that loses it
  // holds the wanted bit, and the table finds that bit within the byte.
  const int skipped = std::countr_zero(~((k * kOnes | 0x80 * kOnes) - counts) & 0x80 * kOnes) & ~7;
  return skipped + kBitsOfBytes[word >> skipped & 0xff][k - (counts << 8 >> skipped & 0xff)];
}

// A set of ranks, held as a tree of bit sets so that a search can skip empty words. Level 0 has a
// bit for each rank. Each higher level has a bit for each word of the level below, which is set if
// that word may be non-zero. Such a bit is cleared lazily, when a search finds its word to be 0.
class RankSet {
 public:
  void clear(int64_t size) {
    int64_t total = 0;
    for (depth_ = 0; depth_ < 2 || size > 1; total += size)
      starts_[depth_++] = total, size = ceil_div(size, 64);
    words_.assign(total, 0);
  }
  uint64_t* words() { return words_.data(); }

  // The caller must call this when word `index` of level 0 stops being 0.
  DIMWISE_OUTLINE void mark(int64_t index) {
    for (int level = 1; level < depth_; ++level, index >>= 6)
      word(level, index) |= uint64_t{1} << (index & 63);
  }

  // Returns the index of the nearest non-zero word above or below word `index`. One must exist.
  DIMWISE_OUTLINE int64_t neighbour(int64_t index, bool is_above, int level = 1) {
    for (;;) {
      const uint64_t own = uint64_t{1} << (index & 63);
      uint64_t bits = word(level, index) & (is_above ? 0 - own - own : own - 1);
      if (bits == 0)
        index = neighbour(index >> 6, is_above, level + 1) << 6, bits = word(level, index);
      index = (index & -64) | (is_above ? std::countr_zero(bits) : 63 - std::countl_zero(bits));
      if (word(level - 1, index << 6) != 0) return index;
      word(level, index) &= ~(uint64_t{1} << (index & 63));
    }
  }

 private:
  DIMWISE_INLINE uint64_t& word(int level, int64_t bit) {
    return words_[starts_[level] + (bit >> 6)];
  }

  List<uint64_t> words_;
  int64_t starts_[11]{};
  int depth_ = 0;
};

// One thread's worker for sliding windows. Index is an integer type that can number the steps of a
// chunk.
template <class T, class Index>
class WindowSelector {
 public:
  // If there are `ranges`, only the window's `length` is read.
  WindowSelector(const Ranking& ranking, const WindowBounds& window, const Plan& plan,
                 const StepRanges* ranges = nullptr)
      : ranking_(ranking), window_(window), ranges_(ranges), plan_(plan), found_(ranking, plan) {}

  // Writes results [first, first + count) of the panel's lines. Steps beyond either end of a line
  // are given the key of a missing value.
  void slide(const Box& panel, int64_t first, int64_t count) {
    first_ = first, origin_ = ranges_ ? ranges_->starts[first] : first + window_.first;
    const int64_t span = ranges_ ? max(ranges_->ends[first + count - 1] - origin_, int64_t{1})
                                 : count + window_.size() - 1;
    const int64_t pitch = span + kNetworkLanes, lanes = panel.lanes();
    const int64_t begin = max(origin_, int64_t{0}), end = min(origin_ + span, window_.length);
    lines_.resize(max(lanes * pitch, std::ssize(lines_)));
    Box box = panel;
    box.corner.advance(box.steps.stride, begin);
    box.steps.size = end - begin;
    Key* const read = lines_.data() + (begin - origin_);
    const View from = View::of(plan_, kInput, box);
    const bool is_direct = from.steps == 1 && is_native(from.operand, dtype_of<T>);
    if (!is_direct && begin < end) copy({{read, dtype_of<T>}, 1, 0, pitch}, from, box);

    for (int64_t lane = 0; lane < lanes; ++lane) {
      Key* const own = read + lane * pitch;
      Key* const line = lines_.data() + lane * pitch;
      const Key* const in_place = static_cast<const Key*>(from.operand.data) + lane * from.inner;
      make_keys(found_.keys, is_direct ? in_place : own, own, end - begin);
      std::fill(line, own, found_.keys.kHighest),
          std::fill(own + (end - begin), line + pitch, found_.keys.kHighest);
      line_ = line, is_ranked_ = false;
      for (int64_t done = 0; done < count; done += kResultsHeld) {
        const int64_t more = min(kResultsHeld, count - done),
                      at = count * lanes <= kResultsHeld ? lane * count : 0;
        if (ranges_) {
          by_ranks<true>(span, done, more, at);
        } else if (window_.size() <= kShortWindow && !found_.wants_indices) {
          by_network(done, more, at);
        } else {
          by_ranks<false>(span, done, more, at);
        }
        if (count * lanes > kResultsHeld) write(panel, lane, 1, first + done, more);
      }
    }
    if (count * lanes <= kResultsHeld) write(panel, 0, lanes, first, count);
  }

 private:
  using Key = typename KeysOf<T>::Key;
  struct Entry {
    Key key;
    Index step;
  };
  // The place where the search of the set last stopped: a word, the number of members in the words
  // before it, and the number of members in the whole set.
  struct SetCursor {
    int64_t word, before, numbers;
    int64_t start, end;  // With ranges, the steps of the chunk that are in the set.
  };

  void write(Box box, int64_t lane, int64_t lanes, int64_t first, int64_t count) {
    box.corner.advance(box.steps.stride, first), box.corner.advance(box.inner.stride, lane);
    box.steps.size = count, box.inner.size = lanes;
    found_.write(box, {{}, 1, 0, count});
  }

  // Returns the rank and weight for the window that starts at step `from` of the chunk, and has
  // `numbers` values that are not missing. Neighbouring windows mostly agree, so the answer is
  // cached.
  DIMWISE_INLINE Target target(int64_t from, int64_t numbers) {
    const int64_t start = origin_ + from;
    return target_among(min(start + window_.size(), window_.length) - max(start, int64_t{0}),
                        numbers);
  }
  DIMWISE_INLINE Target target_among(int64_t count, int64_t numbers) {
    if (count != known_count_ || numbers != known_numbers_) [[unlikely]] {
      known_count_ = count, known_numbers_ = numbers;
      known_ = ranking_.target(count, count - numbers, ranking_.fraction);
    }
    return known_;
  }

  DIMWISE_HOT_LOOP void by_network(int64_t first, int64_t count, int64_t at) {
    const int64_t size = window_.size();
    alignas(kCacheLine) Key rows[kShortWindow * kNetworkLanes];
    for (int64_t done = 0; done < count; done += kNetworkLanes) {
      const int64_t lanes = min(kNetworkLanes, count - done), from = first + done;
      for (int64_t i = 0; i < size; ++i) {
        DIMWISE_UNROLL
        for (int j = 0; j < kNetworkLanes; j += width_of<Vec<Key>>)
          store(rows + i * kNetworkLanes + j, load<Vec<Key>>(line_ + from + i + j));
      }
      sort_columns<kNetworkLanes>(rows, size);

      // Missing keys sort last. If no lane has one, all lanes share a rank, and finish on vectors.
      const Key* const highest = rows + (size - 1) * kNetworkLanes;
      if (find_key(highest, lanes, found_.keys.kHighest) == lanes) {
        if (const Target usual = target(from, size); usual.rank >= 0) {
          const Key* const lows = rows + usual.rank * kNetworkLanes;
          found_.template set_all<kNetworkLanes>(
              at + done, lows, lows + (usual.weight > 0 ? kNetworkLanes : 0), usual.weight);
          continue;
        }
      }
      for (int64_t j = 0; j < lanes; ++j) {
        int64_t numbers = found_.keys.is_missing(rows[j]) ? 0 : size;
        while (numbers > 0 && found_.keys.is_missing(rows[(numbers - 1) * kNetworkLanes + j]))
          --numbers;
        const auto [rank, weight] = target(from + j, numbers);
        const Key* const own = rows + max(rank, int64_t{0}) * kNetworkLanes + j;
        rank < 0 ? found_.set_gap(at + done + j, kNan)
                 : found_.set(at + done + j, {own[0], own[weight > 0 ? kNetworkLanes : 0]}, weight);
      }
    }
  }

  // Sorts the chunk's steps by key, and records each step's rank. Missing steps get ranks too, but
  // never join the set.
  DIMWISE_HOT_LOOP void rank_steps(int64_t span) {
    sorted_.resize(span), spare_.resize(span), ranks_.resize(span);
    Entry *from = sorted_.data(), *to = spare_.data();
    const Key* const line = line_;
    for (int64_t i = 0; i < span; ++i) from[i] = {line[i], Index(i)};
    if (radix_sort<Index>(from, to, span, [](const Entry& entry) { return entry.key; }) == to)
      sorted_.swap(spare_), std::swap(from, to);
    Index* const ranks = ranks_.data();
    for (int64_t i = 0; i < span; ++i) ranks[from[i].step] = Index(i);
    // For first_step_with_key(), spare_ records the rank at which each run of equal keys starts.
    for (int64_t i = 0; found_.wants_indices && i < span; ++i)
      to[i].step = i > 0 && from[i].key == from[i - 1].key ? to[i - 1].step : Index(i);
  }

  template <bool HasRanges>
  DIMWISE_HOT_LOOP void by_ranks(int64_t span, int64_t first, int64_t count, int64_t at) {
    const int64_t size = window_.size();
    if (!is_ranked_) rank_steps(span), set_.clear(span), walk_ = {};
    const Key* const line = line_;
    const Index* const ranks = ranks_.data();
    const Entry* const sorted = sorted_.data();
    uint64_t* const words = set_.words();
    SetCursor walk = walk_;

    // Adds a step to the window if `by` is 1, or removes it if `by` is -1.
    const auto change = [&](int64_t step, int by) {
      if (found_.keys.is_missing(line[step])) [[unlikely]]
        return;
      const int64_t rank = ranks[step], index = rank >> 6;
      if (by > 0 && words[index] == 0) [[unlikely]]
        set_.mark(index);
      words[index] ^= uint64_t{1} << (rank & 63);
      walk.numbers += by, walk.before += by * (index < walk.word);
    };
    // Returns the member of the set that has k members below it.
    const auto member = [&](int64_t k) {
      const auto move = [&](int by) {
        walk.word = words[walk.word + by] != 0 ? walk.word + by : set_.neighbour(walk.word, by > 0);
      };
      while (k < walk.before) move(-1), walk.before -= std::popcount(words[walk.word]);
      for (int own; k >= walk.before + (own = std::popcount(words[walk.word])); move(1))
        walk.before += own;
      return walk.word << 6 | nth_bit(words[walk.word], k - walk.before);
    };
    for (int64_t step = 0; !HasRanges && !is_ranked_ && step < size - 1; ++step) change(step, 1);
    is_ranked_ = true;

    for (int64_t i = 0; i < count; ++i) {
      const int64_t from = first + i;
      if constexpr (HasRanges) {
        while (walk.end < ranges_->ends[first_ + from] - origin_) change(walk.end++, 1);
        while (walk.start < ranges_->starts[first_ + from] - origin_) change(walk.start++, -1);
      } else {
        change(from + size - 1, 1);
      }
      const auto [rank, weight] = HasRanges ? target_among(walk.end - walk.start, walk.numbers)
                                            : target(from, walk.numbers);
      if (rank < 0) {
        found_.set_gap(at + i, kNan);
      } else {
        const int64_t low = member(rank), high = weight > 0 ? member_from(low + 1) : low;
        found_.set(at + i, {sorted[low].key, sorted[high].key}, weight);
        if (found_.wants_indices)
          found_.set_indices(at + i, first_step_with_key(low), first_step_with_key(high));
      }
      if constexpr (!HasRanges) change(from, -1);
    }
    walk_ = walk;
  }

  // Returns the lowest member of the set that is at least `rank`. One must exist.
  DIMWISE_INLINE int64_t member_from(int64_t rank) {
    if (const uint64_t own = set_.words()[rank >> 6] >> (rank & 63))
      return rank + std::countr_zero(own);
    const int64_t index = set_.neighbour(rank >> 6, true);
    return index << 6 | std::countr_zero(set_.words()[index]);
  }

  // Returns the first step of the window that has the same key as `rank`. The sort is stable, so
  // that is the lowest member in the run of equal keys.
  int64_t first_step_with_key(int64_t rank) {
    return origin_ + sorted_[member_from(spare_[rank].step)].step;
  }

  const Ranking& ranking_;
  const WindowBounds window_;
  const StepRanges* ranges_;
  const Plan& plan_;
  ResultBuffer<T, kResultsHeld + kNetworkLanes> found_;
  List<Key> lines_;
  const Key* line_ = nullptr;
  int64_t first_ = 0, origin_ = 0;  // The result and the step of the input that start the chunk.
  int64_t known_count_ = -1, known_numbers_ = -1;
  Target known_{};

  List<Entry> sorted_, spare_;
  List<Index> ranks_;
  RankSet set_;
  SetCursor walk_{};
  bool is_ranked_ = false;
};

template <class T, class Index>
void slide_as(const Ranking& ranking, const WindowBounds& window, const Plan& plan,
              Context& context) {
  constexpr int64_t kLanes = 16;
  Panels panels(plan);
  panels.steps = plan.along[0];
  const int64_t length = panels.steps.size;
  // A step is ranked again by each chunk whose windows cover it, so a chunk is several windows
  // long.
  const int64_t chunks = ceil_div(length, max(kResultsHeld / kLanes, 8 * window.size())),
                chunk = ceil_div(length, chunks);
  panels.inner = panels.rest.take(0);
  panels.inner_block = clamp(kResultsHeld / chunk, int64_t{1}, panels.inner.size);
  parallel_for(context, chunks * panels.count(), 16 * chunk * panels.inner_block,
               [&](int64_t begin, int64_t end) {
                 const InWorkspace<WindowSelector<T, Index>> worker(ranking, window, plan);
                 for (int64_t task = begin; task < end; ++task) {
                   const int64_t first = task % chunks * chunk;
                   if (first < length)
                     worker->slide(panels[task / chunks], first, min(chunk, length - first));
                 }
               });
}

// A chunk is several times as long as its first window. Beyond that window it covers only steps
// that no earlier chunk does, so the chunks of a line rank each step little more than once.
template <class T, class Index>
void slide_as(const Ranking& ranking, const StepRanges& ranges, const Plan& plan,
              Context& context) {
  constexpr int64_t kShortestChunk = 1024;
  Panels panels(plan);
  panels.steps = plan.along[0];
  List<int64_t> edges{0};
  for (int64_t first = 0; first < ranges.length; edges.push_back(first)) {
    const int64_t count = max(kShortestChunk, 8 * (ranges.ends[first] - ranges.starts[first]));
    first = min(first + count, ranges.length);
  }
  const int64_t chunks = std::ssize(edges) - 1;
  parallel_for(context, chunks * panels.count(), 16 * ranges.length / chunks,
               [&](int64_t begin, int64_t end) {
                 const InWorkspace<WindowSelector<T, Index>> worker(
                     ranking, WindowBounds{0, 0, ranges.length}, plan, &ranges);
                 for (int64_t task = begin; task < end; ++task) {
                   const int64_t* const edge = edges.data() + task % chunks;
                   worker->slide(panels[task / chunks], edge[0], edge[1] - edge[0]);
                 }
               });
}

}  // namespace
}  // namespace selection

void select_windows(const Ranking& ranking, const StepRanges& ranges, const Plan& plan,
                    Context& context) {
  if (ranking.dtype == DType::Float && ranges.length < INT32_MAX)
    return selection::slide_as<float, int32_t>(ranking, ranges, plan, context);
  selection::slide_as<double, int64_t>(ranking, ranges, plan, context);
}

void select_windows(const Ranking& ranking, const WindowBounds& window, const Plan& plan,
                    Context& context) {
  if (ranking.dtype == DType::Float && window.size() < INT32_MAX / 16)
    return selection::slide_as<float, int32_t>(ranking, window, plan, context);
  selection::slide_as<double, int64_t>(ranking, window, plan, context);
}

}  // namespace dimwise::DIMWISE_TARGET
