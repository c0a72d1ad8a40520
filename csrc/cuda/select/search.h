// A search for the keys of a rank and the next, by passes that count what lies around a probe.
//
// A pass also finds the probe's neighbours, which narrow the range to keys that exist. So a search
// takes one pass from a good guess, about log2 of the count for most data, and never more than the
// bits of a key. If indices are wanted, one more pass finds where the two keys first are.
#pragma once

#include "core/select.h"

namespace dimwise::DIMWISE_TARGET::selection {

// What a pass finds. Count is int for a batch, which is then merged into a wider one.
template <class T, class Count = int64_t>
struct Census {
  using Keys = KeysOf<T>;
  using Key = typename Keys::Key;

  Count less = 0, greater = 0, missing = 0;
  Key below = Keys::kLowest, above = Keys::kHighest;
  int64_t firsts[2] = {INT64_MAX, INT64_MAX};  // positions, from the last pass alone

  DIMWISE_INLINE void add(Key probe, Key key) {
    less += key<probe, greater += key> probe, missing += Keys::is_missing(key);
    below = max(below, select(key < probe, key, below));
    above = min(above, select(key > probe, key, above));
  }
  // As an accumulator, for merge_team().
  template <class Other>
  DIMWISE_INLINE static void merge(Census& census, const Other& other) {
    census.less += other.less, census.greater += other.greater, census.missing += other.missing;
    census.below = max(census.below, other.below), census.above = min(census.above, other.above);
    census.firsts[0] = min(census.firsts[0], other.firsts[0]);
    census.firsts[1] = min(census.firsts[1], other.firsts[1]);
  }
};

template <class T>
struct Search {
  using Keys = KeysOf<T>;
  using Key = typename Keys::Key;
  enum Stage : uint8_t { kSeeksLow, kSeeksHigh, kLocates, kDone };
  // The first, one for each bit, one for the next rank, and one for the indices.
  static constexpr int kMostPasses = 8 * sizeof(Key) + 3;

  Key probe = 0, low = Keys::kLowest, high = Keys::kHighest;  // at last, the two that were sought
  Stage stage = kSeeksLow;
  bool is_gap = false;
  int64_t firsts[2]{};
  double weight = 0;  // or in a gap, the result

  DIMWISE_INLINE bool is_done() const { return stage == kDone; }

  // With the census of `count` keys.
  DIMWISE_INLINE void advance(const Ranking& ranking, double fraction, bool wants_indices,
                              int64_t count, const Census<T>& census) {
    if (stage == kLocates) {
      firsts[0] = census.firsts[0], firsts[1] = census.firsts[1], stage = kDone;
      return;
    }
    const Target target = ranking.target(count, census.missing, fraction);
    weight = target.weight;
    if (target.rank < 0) {
      stage = kDone, is_gap = true, weight = ranking.in_a_gap(count, census.missing);
      return;
    }
    const int64_t upto = count - census.greater;
    const auto take = [&](int64_t rank, Key& key) {
      if (rank < census.less - 1 || rank > upto) return false;
      key = rank < census.less ? census.below : rank < upto ? probe : census.above;
      return true;
    };
    if (stage == kSeeksLow && take(target.rank, low)) stage = kSeeksHigh;
    if (stage == kSeeksHigh) {
      if (take(target.rank + (weight > 0), high)) stage = wants_indices ? kLocates : kDone;
      probe = low;
      return;
    }
    target.rank < census.less ? high = census.below : low = census.above;
    probe = Key(low + Key((typename Keys::Span(high) - typename Keys::Span(low)) / 2));
  }
};

}  // namespace dimwise::DIMWISE_TARGET::selection
