// Finds the keys at a rank and at the next rank, by bisection. Each pass over the data takes a
// probe and gives its ProbeCounts, from which Search chooses the next probe.
//
// A pass also finds the nearest keys on each side of the probe, which narrows the range to keys
// that exist. So a search takes one pass from a good guess, about log2 of the count for most data,
// and at worst one pass for each bit of a key. If indices are wanted, one more pass finds the first
// position of each of the two keys.
#pragma once

#include "core/select.h"

namespace dimwise::DIMWISE_TARGET::selection {

// The result of a pass: how many keys are less than the probe, greater, or missing, and the nearest
// keys below and above it. A batch counts in int, and is then merged into int64 counts.
template <class T, class Count = int64_t>
struct ProbeCounts {
  using Keys = KeysOf<T>;
  using Key = typename Keys::Key;

  Count less = 0, greater = 0, missing = 0;
  Key below = Keys::kLowest, above = Keys::kHighest;
  int64_t firsts[2] = {INT64_MAX, INT64_MAX};  // the two keys' first positions, in stage kLocates

  DIMWISE_INLINE void add(Key probe, Key key) {
    less += key<probe, greater += key> probe, missing += Keys::is_missing(key);
    below = max(below, select(key < probe, key, below));
    above = min(above, select(key > probe, key, above));
  }
  // This has the form of an accumulator's merge, so that merge_team() can call it.
  template <class Other>
  DIMWISE_INLINE static void merge(ProbeCounts& counts, const Other& other) {
    counts.less += other.less, counts.greater += other.greater, counts.missing += other.missing;
    counts.below = max(counts.below, other.below), counts.above = min(counts.above, other.above);
    counts.firsts[0] = min(counts.firsts[0], other.firsts[0]);
    counts.firsts[1] = min(counts.firsts[1], other.firsts[1]);
  }
};

template <class T>
struct Search {
  using Keys = KeysOf<T>;
  using Key = typename Keys::Key;
  enum Stage : uint8_t { kSeeksLow, kSeeksHigh, kLocates, kDone };
  // The first pass, one for each bit, one for the next rank, and one for the indices.
  static constexpr int kMostPasses = 8 * sizeof(Key) + 3;

  // `low` and `high` bound the range that is searched. In the end they are the keys of the two
  // ranks.
  Key probe = 0, low = Keys::kLowest, high = Keys::kHighest;
  Stage stage = kSeeksLow;
  bool is_gap = false;  // whether there are too few values for a result
  int64_t firsts[2]{};
  double weight = 0;  // the weight of `high` in the result; if is_gap, the result itself

  DIMWISE_INLINE bool is_done() const { return stage == kDone; }

  // Advances the search by the result of a pass over `count` keys.
  DIMWISE_INLINE void advance(const Ranking& ranking, double fraction, bool wants_indices,
                              int64_t count, const ProbeCounts<T>& counts) {
    if (stage == kLocates) {
      firsts[0] = counts.firsts[0], firsts[1] = counts.firsts[1], stage = kDone;
      return;
    }
    const Target target = ranking.target(count, counts.missing, fraction);
    weight = target.weight;
    if (target.rank < 0) {
      stage = kDone, is_gap = true, weight = ranking.in_a_gap(count, counts.missing);
      return;
    }
    // In sorted order, rank less - 1 has the key `below`, ranks [less, upto) have the probe, and
    // rank `upto` has the key `above`. take() succeeds if it is asked for one of those.
    const int64_t upto = count - counts.greater;
    const auto take = [&](int64_t rank, Key& key) {
      if (rank < counts.less - 1 || rank > upto) return false;
      key = rank < counts.less ? counts.below : rank < upto ? probe : counts.above;
      return true;
    };
    if (stage == kSeeksLow && take(target.rank, low)) stage = kSeeksHigh;
    if (stage == kSeeksHigh) {
      if (take(target.rank + (weight > 0), high)) stage = wants_indices ? kLocates : kDone;
      probe = low;
      return;
    }
    target.rank < counts.less ? high = counts.below : low = counts.above;
    probe = Key(low + Key((typename Keys::Span(high) - typename Keys::Span(low)) / 2));
  }
};

}  // namespace dimwise::DIMWISE_TARGET::selection
