// Takes keys that are in the cache and a rank, and returns the key of that rank. It finds the key's
// bits from the top, by bisection.
//
// Each bit takes one pass, which counts the keys below a probe value. The passes read a 16-bit
// digit of each key, so that a vector holds 32 of them. No branch within a pass depends on the
// data, and no input needs more passes than a key has bits.
#pragma once

#include "cpu/select/keys.h"

namespace dimwise::DIMWISE_TARGET::selection {

// Digits are stored with 2^15 subtracted, because x86 compares only signed lanes.
using Digits = Vec<int16_t>;
inline constexpr int kColumns = width_of<Digits>, kDigitBits = 16;
inline constexpr int16_t kLowestDigit = INT16_MIN;

// The number of vectors of keys whose digits fill one Digits.
template <class Key>
inline constexpr int kKeyVectors = kColumns / width_of<Vec<Key>>;

// Packs the low 16 bits of each lane of vector(0), vector(1), ... into one Digits. Those of
// vector(k) go to the k-th 16 bits of the same wide lane, so only shifts are needed, and no
// shuffles.
template <class Key, class F>
DIMWISE_INLINE Digits interleaved(const F& vector) {
  using Span = std::make_unsigned_t<Key>;
  Vec<Span> all(0);
  DIMWISE_UNROLL
  for (int k = 0; k < kKeyVectors<Key>; ++k)
    all = all | (as_lanes_of<Span>(vector(k)) & Vec<Span>(0xffff)) << kDigitBits * k;
  return as_lanes_of<int16_t>(all);
}
// The inverse of interleaved(): returns the digits that came from vector(k).
template <class Key>
DIMWISE_INLINE auto separated(const Digits& digits, int k) {
  using Span = std::make_unsigned_t<Key>;
  return as_lanes_of<Span>(digits) >> kDigitBits * k & Vec<Span>(0xffff);
}

// Counts, in each lane, the rows whose digit is below the probe. A true comparison is -1, so it is
// subtracted. `count` must be below 2^15.
DIMWISE_INLINE Digits count_below(const Digits* rows, int64_t count, const Digits& probe) {
  Digits even(0), odd(0);
  int64_t i = 0;
  for (; i + 4 <= count; i += 4) {
    even = even - (rows[i] < probe) - (rows[i + 2] < probe);
    odd = odd - (rows[i + 1] < probe) - (rows[i + 3] < probe);
  }
  for (; i < count; ++i) even = even - (rows[i] < probe);
  return even + odd;
}

// Selects in kColumns columns at once, each of `count` keys. It writes the key of each column's
// rank to `lows`, and if `wants_next`, the key of the following rank to `highs`. `digits` is
// scratch.
template <class Key>
DIMWISE_HOT_LOOP void select_in_columns(const Key* keys, int64_t count, const Key* ranks,
                                        bool wants_next, Key* lows, Key* highs, Digits* digits) {
  using V = Vec<Key>;
  using Span = std::make_unsigned_t<Key>;
  constexpr int kWidth = width_of<V>, kTop = 8 * sizeof(Key) - kDigitBits;
  const V lowest(kEveryKey<Key>.low), highest(kEveryKey<Key>.high);
  const Digits rank = interleaved<Key>([&](int k) { return load<V>(ranks + k * kWidth); });

  // A column's floor has the bits found so far, and at most `rank` keys are below it. Once exactly
  // `rank` keys are, the column is settled: the wanted key is the least that is not below the
  // floor.
  V floors[kKeyVectors<Key>];
  std::ranges::fill(floors, lowest);
  Digits is_settled = rank == Digits(0);
  const auto are_all_settled = [&] { return all(as_lanes_of<int64_t>(is_settled) == Mask(-1)); };
  for (int shift = kTop; shift >= 0 && !are_all_settled(); shift -= kDigitBits) {
    const auto fill = [&](const auto& within_reach, const Digits& sign_flip) {
      for (int64_t i = 0; i < count; ++i) {
        digits[i] = sign_flip ^ interleaved<Key>([&](int k) {
                      const V key = load<V>(keys + i * kColumns + k * kWidth);
                      return as_lanes_of<Span>(within_reach(key, floors[k])) >> shift;
                    });
      }
    };
    if (shift == kTop) {
      fill([](const V& key, const V& /*floor*/) { return key; }, Digits(0));
    } else {
      // Keys that differ from the floor in the digits already found are clamped, so that they count
      // as below every probe, or below none.
      const V undecided(Key((Key{1} << (shift + kDigitBits)) - 1));
      fill([&](const V& key, const V& floor) { return clamp(key, floor, floor | undecided); },
           Digits(kLowestDigit));
    }
    Digits found(kLowestDigit);
    for (int bit = kDigitBits - 1; bit >= 0 && !are_all_settled(); --bit) {
      const Digits probe = found ^ Digits(int16_t(1 << bit));
      const Digits below = count_below(digits, count, probe);
      found = found ^ ((below <= rank) & (found ^ probe));
      is_settled = is_settled | (below == rank);
    }
    for (int k = 0; k < kKeyVectors<Key>; ++k)
      floors[k] =
          floors[k] ^ as_lanes_of<Key>(separated<Key>(found ^ Digits(kLowestDigit), k) << shift);
  }

  for (int k = 0; k < kKeyVectors<Key>; ++k) {
    const auto for_keys = [&](const auto& f) {
      for (int64_t i = 0; i < count; ++i) f(load<V>(keys + i * kColumns + k * kWidth));
    };
    // `left` will count the keys up to `low`. If they include the next rank, that has the same key.
    V low = highest, above = highest, left{Key(count)};
    for_keys([&](const V& key) { low = min(low, select(key < floors[k], highest, key)); });
    store(lows + k * kWidth, low);
    if (!wants_next) continue;
    for_keys([&](const V& key) {
      above = min(above, select(key > low, key, highest));
      left = left + (key > low);
    });
    store(highs + k * kWidth, select(left > load<V>(ranks + k * kWidth) + V(1), low, above));
  }
}

// The result of bisect(): a range that holds the wanted rank, the number of keys below that range,
// and the number within it.
template <class Key>
struct Narrowed {
  Range<Key> range;
  int64_t before, filled;
};

// Narrows `range`, which must hold all the keys, around the key of `rank`. It stops once at most
// `few` keys remain, or after 16 bits.
template <class Key>
DIMWISE_HOT_LOOP Narrowed<Key> bisect(const Key* keys, int64_t count, Range<Key> range,
                                      int64_t rank, int64_t few, Digits* digits,
                                      Prefetcher& ahead) {
  using Span = std::make_unsigned_t<Key>;
  const int shift = range.shift_for(kDigitBits);
  const auto digits_of = [&](const Key* own) {
    return Digits(kLowestDigit) ^ interleaved<Key>([&](int k) {
             return (load<Vec<Span>>(own + k * width_of<Vec<Key>>) - Span(range.low)) >> shift;
           });
  };
  const int64_t whole = count / kColumns, rows = ceil_div(count, kColumns);
  for (int64_t i = 0; i < whole; ++i) digits[i] = digits_of(keys + i * kColumns);
  if (whole < rows) {
    Key last[kColumns];
    // The padding is below no probe.
    std::ranges::fill(last, Key(Span(range.low) + (Span{0xffff} << shift)));
    std::copy(keys + whole * kColumns, keys + count, last);
    digits[whole] = digits_of(last);
  }

  int64_t before = 0, upto = count;
  int found = 0, bit = std::bit_width(range.width() >> shift);
  while (bit > 0 && upto - before > few) {
    // The count of kRun rows of 32 lanes fits 16 unsigned bits.
    constexpr int64_t kRun = 1 << 10, kUsualPasses = 10;
    const int probe = found | 1 << --bit;
    int64_t below = 0;
    for (int64_t i = 0; i < rows; i += kRun) {
      const Digits lanes =
          count_below(digits + i, min(kRun, rows - i), int16_t(probe + kLowestDigit));
      // Summing 64-bit lanes leaves four 16-bit counts in one word. The multiplication adds all
      // four into the top 16 bits.
      const uint64_t four = reduce_lanes(as_lanes_of<uint64_t>(lanes), uint64_t{0}, std::plus{});
      below += int64_t(four * 0x1'0001'0001'0001 >> 48);
    }
    ahead.fetch_for(count * int64_t{sizeof(Key)} / kUsualPasses);
    const bool is_above = below <= rank;
    found = is_above ? probe : found, before = is_above ? below : before,
    upto = is_above ? upto : below;
  }
  return {range.bin(found >> bit, shift + bit), before, upto - before};
}

// Returns how many Digits of scratch select_from() needs for `count` keys.
template <class Key>
constexpr int64_t vectors_to_narrow(int64_t count) {
  return ceil_div(count, kColumns) + count / width_of<Vec<Key>> + 1;
}

// Returns the key of `rank` as `low`. If `wants_next`, `high` is the key of the following rank.
// Each round bisects, and then copies out the keys that are still candidates.
template <class Key>
Range<Key> select_from(const Key* keys, int64_t count, int64_t rank, bool wants_next, Digits* room,
                       Prefetcher ahead = {}) {
  constexpr int64_t kFew = 8;
  Key* const kept = reinterpret_cast<Key*>(room + ceil_div(count, kColumns));
  while (count > kFew) {
    const Range<Key> range = range_of<true>(keys, count, kEveryKey<Key>);
    if (range.low == range.high) return range;
    auto [own, before, filled] = bisect(keys, count, range, rank, kFew, room, ahead);
    rank -= before;
    // If the rank is the last in its range, the next is the least key above that range.
    if (wants_next && rank + 1 == filled) {
      return {range_of<false>(keys, count, own).high,
              range_of<false>(keys, count, Range<Key>{Key(own.high + 1), range.high}).low};
    }
    // If many keys remain they are probably ties, which their exact range reveals.
    if (filled > max(kFew, count / 16)) own = range_of<false>(keys, count, own);
    if (own.low == own.high) return own;
    count = copy_in_range(keys, count, own, kept, 3 * filled < count);
    keys = kept;
  }
  // The last few keys are sorted by counting each one's predecessors, which needs no branch.
  Key sorted[kFew + 1];
  for (int64_t i = 0; i < count; ++i) {
    int64_t place = 0;
    for (int64_t j = 0; j < count; ++j)
      place += (keys[j] < keys[i]) | ((keys[j] == keys[i]) & (j < i));
    sorted[place] = keys[i];
  }
  return {sorted[rank], sorted[rank + wants_next]};
}

}  // namespace dimwise::DIMWISE_TARGET::selection
