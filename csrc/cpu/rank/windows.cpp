// Ranks each step's element in its window. A task takes a chunk of results. For a short window it
// compares a vector of consecutive steps with each of their neighbours. For a long one it ranks all
// the steps that the chunk covers, and keeps a tally of the ranks that are in the window.
#include "cpu/rank/engine.h"
#include "cpu/rank/lines.h"

namespace dimwise::DIMWISE_TARGET {
namespace ranks {
namespace {

// Counts the numbers that are below a given one, among some that come and go. It is a tree with 16
// children to a node, each of which holds the count of its earlier siblings. So a change is one
// vector addition for each level, and a query is one load.
class Tally {
 public:
  // The numbers, and those that are asked about, will be below `limit`.
  void reset(int64_t limit) {
    levels_ = int(ceil_div(int(std::bit_width(uint64_t(limit))), kBits));
    int64_t size = 0;
    for (int level = 0; level < levels_; ++level)
      starts_[level] = size, size += ((limit >> kBits * (level + 1)) + 1) << kBits;
    counts_ = buffer_.with_room(size);
    memset(counts_, 0, size * sizeof(int32_t));
  }
  template <bool Enters>
  DIMWISE_INLINE void change(int64_t number) const {
    static constexpr int32_t kSteps[32] = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0,
                                           1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
    for (int level = 0; level < levels_; ++level, number >>= kBits) {
      int32_t* const node = counts_ + starts_[level] + (number & ~15);
      const V later = load<V>(kSteps + 15 - (number & 15));
      store(node, Enters ? load<V>(node) + later : load<V>(node) - later);
    }
  }
  DIMWISE_INLINE int64_t below(int64_t number) const {
    int64_t count = 0;
    for (int level = 0; level < levels_; ++level, number >>= kBits)
      count += counts_[starts_[level] + number];
    return count;
  }

 private:
  using V = Vec<int32_t>;
  static constexpr int kBits = 4;
  static_assert(width_of<V> == 1 << kBits);

  int levels_ = 0;
  int64_t starts_[64 / kBits]{};
  int32_t* counts_ = nullptr;
  Buffer<int32_t> buffer_;
};

template <class T>
class WindowRanker {
 public:
  using Key = typename KeysOf<T>::Key;
  using V = Vec<Key>;
  // Up to this window, comparing with every neighbour is faster than ranking them.
  static constexpr int64_t kLongestCompared = 1024 / sizeof(Key);

  WindowRanker(const RankRule& rule, const WindowBounds& window, const StepRanges& ranges,
               const Plan& plan)
      : rule_(rule),
        window_(window),
        ranges_(ranges),
        compares_(!ranges.starts && window.size() <= kLongestCompared),
        margin_(compares_ ? window.size() + width_of<V> : 0),
        lines_(plan, rule.keys, nullptr, margin_),
        ranker_(KeysOf<T>(rule.keys), RankRule::Min) {}

  // Gives the results [first, last) of a panel.
  void rank(const Box& panel, int64_t first, int64_t last) {
    first_ = first, last_ = last, origin_ = min(begin_of(first), first);
    size_ = max(end_of(last - 1), last) - origin_;
    lines_.for_each(steps_of(panel, origin_, origin_ + size_), steps_of(panel, first, last),
                    [&](Key* keys, int64_t missing, double* results) {
                      compares_ ? by_comparing(keys, missing, results) : by_tallying(keys, results);
                    });
  }

 private:
  int64_t begin_of(int64_t t) const {
    return ranges_.starts ? ranges_.starts[t] : max(t + window_.first, int64_t{0});
  }
  int64_t end_of(int64_t t) const {
    return ranges_.starts ? ranges_.ends[t] : min(t + window_.last + 1, window_.length);
  }

  DIMWISE_HOT_LOOP void by_comparing(Key* keys, int64_t missing, double* results) {
    constexpr int64_t kWidth = width_of<V>;
    constexpr Key kHighest = KeysOf<T>::kHighest;
    const RankRule rule = rule_;
    const WindowBounds window = window_;
    for (int64_t i = 0; i < margin_; ++i) keys[-1 - i] = keys[size_ + i] = kHighest;
    // nans[i] counts the NaN before step i of the chunk.
    Key* const nans = buffer_.with_room(size_ + 1);
    nans[0] = 0;
    for (int64_t i = 0; missing > 0 && i < size_; ++i)
      nans[i + 1] = nans[i] + (keys[i] == kHighest);

    const int64_t first = first_ - origin_, last = last_ - origin_, size = size_;
    for (int64_t i = first; i < last; i += kWidth) {
      const V own = load<V>(keys + i);
      V less(0), greater(0);
      for (const Key *at = keys + i + window.first, *end = keys + i + window.last; at <= end; ++at)
        less = less - (own > load<V>(at)), greater = greater - (load<V>(at) > own);
      Key below[kWidth], above[kWidth];
      store(below, less), store(above, greater);
      for (int64_t j = 0, t = i; j < min(kWidth, last - i); ++j, ++t) {
        const int64_t begin = max(t + window.first, int64_t{0}),
                      end = min(t + window.last + 1, size);
        const int64_t gaps = missing > 0 ? nans[end] - nans[begin] : 0,
                      numbers = end - begin - gaps;
        // The padding ties with the highest integer.
        const int64_t through = min(window.size() - above[j], numbers);
        results[t - first] = KeysOf<T>::is_missing(keys[t])
                                 ? kNan
                                 : rule.in_window(below[j], through, numbers, gaps, true);
      }
    }
  }

  DIMWISE_HOT_LOOP void by_tallying(Key* keys, double* results) {
    const RankRule rule = rule_;
    Key *const ids = buffer_.with_room(2 * size_), *const codes = ids + size_;
    int64_t count = 0;
    for (int64_t i = 0; i < size_; ++i) {
      const Key key = keys[count] = keys[i];
      ids[count] = Key(i), codes[i] = 0, count += !KeysOf<T>::is_missing(key);
    }
    ranker_.rank({keys, ids}, count, codes);

    // A NaN is tallied as a rank of 0, below all the others.
    tally_.reset(count + 2);
    const auto rank_at = [=, origin = origin_](int64_t step) { return codes[step - origin] >> 1; };
    int64_t gaps = 0;
    for (int64_t t = first_, left = begin_of(t), entered = left; t < last_; ++t) {
      const int64_t begin = begin_of(t), end = end_of(t), own = rank_at(t);
      for (; entered < end; ++entered)
        tally_.change<true>(rank_at(entered)), gaps += !rank_at(entered);
      for (; left < begin; ++left) tally_.change<false>(rank_at(left)), gaps -= !rank_at(left);
      results[t - first_] =
          own == 0 ? kNan
                   : rule.in_window(tally_.below(own) - gaps, tally_.below(own + 1) - gaps,
                                    end - begin - gaps, gaps, begin <= t && t < end);
    }
  }

  const RankRule& rule_;
  const WindowBounds& window_;
  const StepRanges& ranges_;
  const bool compares_;
  const int64_t margin_;
  Lines<T> lines_;
  Ranker<T> ranker_;
  Tally tally_;
  Buffer<Key> buffer_;
  int64_t first_ = 0, last_ = 0;   // the results of the chunk
  int64_t origin_ = 0, size_ = 0;  // the steps that it has staged
};

}  // namespace
}  // namespace ranks

void rank_in_windows(const RankRule& rule, const WindowBounds& window, const StepRanges& ranges,
                     const Plan& plan, Context& context) {
  constexpr int64_t kShortestChunk = 3000, kCost = 16;
  const int64_t length = plan.length, reach = ranges.starts ? ranges.longest : window.size();
  const int64_t chunks = ceil_div(length, max(kShortestChunk, 3 * reach));
  const int64_t chunk = ceil_div(length, chunks);
  const Panels panels = ranks::panels_for(plan, chunk, context);
  with_key_type(rule.keys, [&]<class T>() {
    parallel_for(context, panels.count() * chunks, kCost * chunk * panels.inner_block,
                 [&](int64_t begin, int64_t end) {
                   ranks::WindowRanker<T> ranker(rule, window, ranges, plan);
                   for (int64_t task = begin; task < end; ++task) {
                     const int64_t first = task % chunks * chunk;
                     if (first < length)
                       ranker.rank(panels[task / chunks], first, min(first + chunk, length));
                   }
                 });
  });
}

}  // namespace dimwise::DIMWISE_TARGET
