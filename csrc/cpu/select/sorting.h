// Two sorts for keys that are in the cache. Selection uses them on tiny slices, and where it needs
// many ranks of the same keys.
#pragma once

#include <limits>
#include <numeric>

#include "simd/load_store.h"

namespace dimwise::DIMWISE_TARGET::selection {

// Sorts each of `Lanes` columns in place, by Batcher's odd-even merge sort ("Sorting networks and
// their applications", 1968). Each round of the outer loop merges sorted runs of `half` rows.
// Comparisons with rows past the end are skipped, as if those rows held the highest key.
template <int Lanes, class Key>
DIMWISE_HOT_LOOP void sort_columns(Key* keys, int64_t rows) {
  using V = Vec<Key>;
  for (int64_t half = 1; half < rows; half *= 2) {
    for (int64_t gap = half; gap > 0; gap /= 2) {
      for (int64_t start = gap & (half - 1); start + gap < rows; start += 2 * gap) {
        // Skip pairs whose two rows belong to different merges.
        if ((start ^ (start + gap)) >= 2 * half) continue;
        for (int64_t row = start; row < min(start + gap, rows - gap); ++row) {
          Key *const a = keys + row * Lanes, *const b = a + gap * Lanes;
          DIMWISE_UNROLL
          for (int j = 0; j < Lanes; j += width_of<V>) {
            const V x = load<V>(a + j), y = load<V>(b + j);
            store(a + j, min(x, y)), store(b + j, max(x, y));
          }
        }
      }
    }
  }
}

// A stable radix sort that takes one byte at a time, the least significant first, and skips a byte
// that all keys share. Returns `from` or `to`, whichever holds the sorted items.
template <class Count, class Item, class KeyOf>
DIMWISE_HOT_LOOP Item* radix_sort(Item* from, Item* to, int64_t count, const KeyOf& key_of) {
  using Key = decltype(key_of(*from));
  constexpr int kBytes = sizeof(Key);
  const auto byte_of = [&](const Item& item, int byte) {
    return uint8_t((key_of(item) ^ std::numeric_limits<Key>::min()) >> 8 * byte);
  };
  Count starts[kBytes][256] = {};
  for (int64_t i = 0; i < count; ++i) {
    const Item item = from[i];
    DIMWISE_UNROLL
    for (int byte = 0; byte < kBytes; ++byte) ++starts[byte][byte_of(item, byte)];
  }
  for (int byte = 0; byte < kBytes && count > 0; ++byte) {
    Count* const next = starts[byte];
    if (next[byte_of(from[0], byte)] == Count(count)) continue;
    std::exclusive_scan(next, next + 256, next, Count{0});
    for (int64_t i = 0; i < count; ++i) {
      const Item item = from[i];
      to[next[byte_of(item, byte)]++] = item;
    }
    std::swap(from, to);
  }
  return from;
}

}  // namespace dimwise::DIMWISE_TARGET::selection
