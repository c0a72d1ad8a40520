// What the select engines share. They have two entry points:
//
//   select_groups(ranking, groups, plan, context)
//   select_windows(ranking, window or ranges, plan, context)
//
// Both work on keys: signed integers that are in the order of the values, with one key for both
// zeros, and the highest for every NaN.
#pragma once

#include <limits>

#include "core/context.h"
#include "core/groups.h"
#include "core/ranking.h"
#include "simd/lanes.h"

namespace dimwise::DIMWISE_TARGET {

// Interpolates from a to b, for a weight above 0. It starts from the nearer end, for accuracy.
// Where b - a is not finite it uses a weighted sum, which keeps an infinity and does not overflow.
template <class V>
DIMWISE_INLINE V interpolated(const V& a, const V& b, double weight) {
  const V gap = b - a;
  const V near = weight < 0.5 ? mul_add(V(weight), gap, a) : mul_add(V(weight - 1), gap, b);
  return select(is_finite(gap), near, a * V(1 - weight) + b * V(weight));
}

// Converts between elements and keys. T is float, double or int64_t.
template <class T>
struct KeysOf {
  using Key = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;
  using Span = std::make_unsigned_t<Key>;
  static constexpr Key kLowest = std::numeric_limits<Key>::min(), kHighest = ~kLowest;

  Key turn;  // The sign bit, if int64 stands in for uint64. Flipping it keeps their order.

  DIMWISE_INLINE explicit KeysOf(const Ranking& ranking)
      : turn(ranking.dtype == DType::UInt64 ? kLowest : 0) {}

  // The key of an element's bits. A float is a sign and a magnitude, so a negative one is negated.
  template <class V>
  DIMWISE_INLINE V key(const V& bits) const {
    if constexpr (is_real<T>) {
      constexpr auto kInfinite = Key(sizeof(T) == 4 ? 0x7f80'0000 : 0x7ff0'0000'0000'0000);
      const V size = bits & V(kHighest);
      return select(size > V(kInfinite), V(kHighest), select(bits < V(0), V(0) - size, size));
    } else {
      return bits ^ V(turn);
    }
  }
  template <class V>
  DIMWISE_INLINE V bits(const V& key) const {
    if constexpr (is_real<T>) {
      return select(key < V(0), V((V(0) - key) | V(kLowest)), key);
    } else {
      return key ^ V(turn);
    }
  }
  DIMWISE_INLINE T value(Key key) const { return bit_cast<T>(bits(key)); }
  DIMWISE_INLINE static bool is_missing(Key key) { return is_real<T> && key == kHighest; }

  DIMWISE_INLINE double between(Key low, Key high, double weight) const {
    return low == high ? number(low) : interpolated(number(low), number(high), weight);
  }

 private:
  DIMWISE_INLINE double number(Key key) const {
    return turn != 0 ? double(uint64_t(value(key))) : double(value(key));
  }
};

template <class F>
void with_key_type(const Ranking& ranking, const F& f) {
  with_type(Types<float, double, int64_t>{}, ranking.dtype, f);
}

}  // namespace dimwise::DIMWISE_TARGET
