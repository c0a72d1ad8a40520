// Vector loops over arrays of keys that are in the cache: converting elements to keys, and finding,
// counting or copying the keys in a range. core/select.h defines the keys.
#pragma once

#include <algorithm>
#include <bit>

#include "core/select.h"
#include "cpu/memory/box.h"
#include "simd/load_store.h"

namespace dimwise::DIMWISE_TARGET::selection {

// The keys from `low` to `high`, both included.
template <class Key>
struct Range {
  using Span = std::make_unsigned_t<Key>;
  Key low, high;

  Span width() const { return Span(high) - Span(low); }
  // Returns the least shift for which (key - low) >> shift is below 2^bits, and so numbers a bin.
  int shift_for(int bits) const { return max(int(std::bit_width(width())) - bits, 0); }
  Span bin_of(Key key, int shift) const { return (Span(key) - Span(low)) >> shift; }
  Range bin(Span number, int shift) const {
    const Span first = number << shift, last = min(Span(first + ((Span{1} << shift) - 1)), width());
    return {Key(Span(low) + first), Key(Span(low) + last)};
  }
  bool operator==(const Range&) const = default;
};

template <class Key>
inline constexpr Range<Key> kEveryKey{std::numeric_limits<Key>::min(),
                                      std::numeric_limits<Key>::max()};

// Reinterprets a vector's bits.
template <class To, class From>
DIMWISE_INLINE Vec<To> as_lanes_of(const Vec<From>& x) {
  DIMWISE_EACH_REGISTER(To, x.part[r]);
}

// Combines `found` and all the lanes of a vector with join().
template <class Key, class Join>
DIMWISE_INLINE Key reduce_lanes(const Vec<Key>& lanes, Key found, const Join& join) {
  Key each[width_of<Vec<Key>>];
  store(each, lanes);
  for (const Key key : each) found = join(key, found);
  return found;
}

// Converts elements to keys, and returns how many are missing (NaN). `to` may be `elements`.
template <class T, class Key = typename KeysOf<T>::Key>
DIMWISE_HOT_LOOP int64_t make_keys(const KeysOf<T> keys, const void* elements, Key* to,
                                   int64_t count) {
  using V = Vec<Key>;
  const auto* const from = static_cast<const Key*>(elements);
  V missing(0);
  int64_t i = 0, more = 0;
  for (; i + width_of<V> <= count; i += width_of<V>) {
    const V key = keys.key(load<V>(from + i));
    store(to + i, key);
    missing = missing - (key == V(keys.kHighest));
  }
  for (; i < count; ++i) more += keys.is_missing(to[i] = keys.key(from[i]));
  return is_real<T> ? more + reduce_lanes(missing, Key{0}, std::plus{}) : 0;
}

// Returns the least and the greatest of the keys that are within `bounds`. If there is none, the
// result has the bounds exchanged.
template <bool AreAllWithin, class Key>
DIMWISE_HOT_LOOP Range<Key> range_of(const Key* keys, int64_t count, Range<Key> bounds) {
  using V = Vec<Key>;
  V low(bounds.high), high(bounds.low);
  Range<Key> rest{bounds.high, bounds.low};
  const auto take = [&]<class U>(U key, U& least, U& greatest) {
    least = min(AreAllWithin ? key : select(key < U(bounds.low), least, key), least);
    greatest = max(AreAllWithin ? key : select(key > U(bounds.high), greatest, key), greatest);
  };
  int64_t i = 0;
  for (; i + width_of<V> <= count; i += width_of<V>) take(load<V>(keys + i), low, high);
  for (; i < count; ++i) take(keys[i], rest.low, rest.high);
  return {reduce_lanes(low, rest.low, std::ranges::min),
          reduce_lanes(high, rest.high, std::ranges::max)};
}

// Keys are picked out through one bit mask for this many. The loop over a mask's set bits ends in a
// mispredicted branch, so a wide mask makes that rare.
inline constexpr int kBatch = 64;

template <class M>
DIMWISE_INLINE uint64_t bits_of(const Vec<M>& mask) {
  uint64_t bits = 0;
  DIMWISE_UNROLL
  for (int r = 0; r < kRegisters; ++r)
    bits |= uint64_t(native::lanes_set(mask.part[r])) << r * (width_of<Vec<M>> / kRegisters);
  return bits;
}

// Copies the keys that are in a range, and returns how many there are. `to` may be `keys`, and
// needs room for one key more. `are_few` selects the loop that is faster if most keys are outside.
template <class Key>
DIMWISE_HOT_LOOP int64_t copy_in_range(const Key* keys, int64_t count, Range<Key> range, Key* to,
                                       bool are_few) {
  using Span = typename Range<Key>::Span;
  // Adding `shift` moves the range's start to the lowest key, and lower keys wrap round to the top.
  // One signed comparison then tests both ends.
  const Span shift = Span(kEveryKey<Key>.low) - Span(range.low);
  const Vec<Key> last(Key(Span(range.high) + shift));
  int64_t i = 0, kept = 0;
  for (; are_few && i + kBatch <= count; i += kBatch) {
    uint64_t outside = 0;
    DIMWISE_UNROLL
    for (int k = 0; k < kBatch; k += width_of<Vec<Key>>)
      outside |= bits_of(as_lanes_of<Key>(load<Vec<Span>>(keys + i + k) + shift) > last) << k;
    for (uint64_t inside = ~outside; inside; inside &= inside - 1)
      to[kept++] = keys[i + std::countr_zero(inside)];
  }
  for (; i < count; ++i) {
    const Key key = to[kept] = keys[i];
    kept += range.bin_of(key, 0) <= range.width();
  }
  return kept;
}

// Returns the index of the first occurrence of `key`, or `count` if there is none.
template <class Key>
DIMWISE_HOT_LOOP int64_t find_key(const Key* keys, int64_t count, Key key) {
  using V = Vec<Key>;
  int64_t i = 0;
  while (i + width_of<V> <= count && !any(load<V>(keys + i) == V(key))) i += width_of<V>;
  return std::find(keys + i, keys + count, key) - keys;
}

// How many keys are below a range, at each of its ends, and strictly inside.
struct Tally {
  int64_t below, at_low, inside, at_high;
};

// Counts the keys against a range, and copies those strictly inside it, which should be few, to
// `to`. It advances `ahead` as it goes.
template <class Key>
DIMWISE_HOT_LOOP Tally tally(const Key* keys, int64_t count, Range<Key> range, Key* to,
                             Prefetcher ahead) {
  using V = Vec<Key>;
  V below(0), above_low(0), above(0);
  int64_t i = 0, inside = 0;
  for (; i + kBatch <= count; i += kBatch) {
    uint64_t marks = 0;
    DIMWISE_UNROLL
    for (int k = 0; k < kBatch; k += width_of<V>) {
      const V key = load<V>(keys + i + k), is_over = key > V(range.low);
      below = below - (key < V(range.low)), above_low = above_low - is_over,
      above = above - (key > V(range.high));
      marks |= bits_of(is_over & (key < V(range.high))) << k;
    }
    ahead.prefetch_step<kBatch * sizeof(Key)>(i);
    for (; marks; marks &= marks - 1) to[inside++] = keys[i + std::countr_zero(marks)];
  }
  const auto total = [](const V& lanes) {
    return int64_t{reduce_lanes(lanes, Key{0}, std::plus{})};
  };
  int64_t under = total(below), over_low = total(above_low), over = total(above);
  for (; i < count; ++i) {
    under += keys[i]<range.low, over_low += keys[i]> range.low, over += keys[i] > range.high;
    if (range.low < keys[i] && keys[i] < range.high) to[inside++] = keys[i];
  }
  return {under, count - under - over_low, inside, over_low - inside - over};
}

}  // namespace dimwise::DIMWISE_TARGET::selection
