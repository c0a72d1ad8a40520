// Minima and maxima, with or without their indices. NaN wins unless it is skipped.
#pragma once

#include <limits>

#include "core/block.h"

namespace dimwise::DIMWISE_TARGET {

template <class T, class V>
DIMWISE_INLINE V lowest() {
  if constexpr (std::is_integral_v<T>) {
    return V(std::numeric_limits<T>::min());
  } else {
    return V(-kInfinity);
  }
}

template <class V>
DIMWISE_INLINE auto is_identical(const V& a, const V& b) {
  return to_bits(a) == to_bits(b);
}

// Reverses the order of numbers, and undoes itself.
template <class T, class V>
DIMWISE_INLINE V opposite(const V& x) {
  if constexpr (std::is_integral_v<T>) {
    return V(x ^ V(T(-1)));
  } else {
    return -x;
  }
}

// Both at once, which costs less than memory does. Comparing is exact, so floats stay floats.
// As in IEEE 754's maximum and minimum, +0 is above -0, so the order of the elements never shows.
template <class T>
struct Extremes {
  using Element = T;
  using Lane = std::conditional_t<is_one_of<T, Half, BFloat16>, float, T>;
  using Result = Component<Lane>;
  using SecondResult = Result;

  template <class V>
  struct State {
    Component<V> low, high;
    Component<V> nan;  // NaN, if one has been seen
  };

  bool high_first, skips_nan;
  bool of_magnitudes;  // always, for complex numbers

  template <class V>
  DIMWISE_INLINE State<V> empty() const {
    using Real = Component<V>;
    return {opposite<T>(lowest<T, Real>()), lowest<T, Real>(), Real(0)};
  }

  template <class V, class Block>
  DIMWISE_INLINE void add_block(State<V>& state, const Block& block) const {
    const auto take = [&](const auto& values) {
      values.for_each([&](int /*chain*/, int i) {
        const Component<V> x = values(i);
        widen(state, {x, x, x});
      });
    };
    if constexpr (std::is_same_v<T, int64_t>) {  // whose comparisons are not cheap
      if (high_first)
        return block.for_each([&](int /*chain*/, int i) { state.high = max(block(i), state.high); });
    } else if constexpr (!std::is_integral_v<T>) {
      if (is_complex<T> || of_magnitudes) return take(block.map([](const V& x) { return abs(x); }));
    }
    if constexpr (!is_complex<T>) take(block);
    if constexpr (is_real<T>) {
      // Comparisons cannot tell zeros apart, so the block is searched if the wrong one may lead.
      const auto settle = [&](V& extreme, const V& zero) {
        if (!any(is_identical(extreme, -zero))) return;
        auto found = is_identical(block(0), zero);
        block.again().for_each(
            [&](int /*chain*/, int i) { found = found | is_identical(block(i), zero); });
        extreme = select(found & is_identical(extreme, -zero), zero, extreme);
      };
      settle(state.high, V(0));
      if (!high_first) settle(state.low, -V(0));
    }
  }

  template <class V>
  DIMWISE_INLINE void merge(State<V>& state, const State<V>& other) const {
    widen(state, other);
    if constexpr (is_real<T>) {
      const auto settle = [](V& extreme, const V& rival, const V& zero) {
        extreme = select(is_identical(rival, zero) & is_identical(extreme, -zero), zero, extreme);
      };
      settle(state.high, other.high, V(0));
      settle(state.low, other.low, -V(0));
    }
  }

  template <class V>
  DIMWISE_INLINE Component<V> result(const State<V>& state) const {
    return or_nan(state, high_first ? state.high : state.low);
  }
  template <class V>
  DIMWISE_INLINE Component<V> second_result(const State<V>& state) const {
    return or_nan(state, state.high);
  }

 private:
  // A merge that keeps its own zero against another.
  template <class V>
  DIMWISE_INLINE static void widen(State<V>& state, const State<V>& other) {
    state.low = min(other.low, state.low);
    state.high = max(other.high, state.high);
    if constexpr (!std::is_integral_v<T>) {
      state.nan = select(is_nan(other.nan), other.nan, state.nan);
    }
  }

  template <class V>
  DIMWISE_INLINE Component<V> or_nan(const State<V>& state, const Component<V>& x) const {
    return select(skips_nan ? state.low > state.high : is_nan(state.nan), state.nan, x);
  }
};

// The first index of the maximum, or of the maximum of the opposites. -1 if all are skipped.
// Positions are as wide as the lanes, so a float's slice has to be shorter than kNowhere.
template <class T>
struct ArgExtreme {
  using Element = T;
  using Lane = std::conditional_t<is_one_of<T, Half, BFloat16>, float, T>;
  using Position = std::conditional_t<sizeof(Lane) == 4, int32_t, int64_t>;
  using Result = Position;
  using SecondResult = T;
  static constexpr Position kNowhere = Position{1} << (8 * sizeof(Position) - 2);

  template <class V>
  struct State {
    V best;
    Like<V, Position> position;
  };

  bool is_min, skips_nan, gives_value;

  template <class V>
  DIMWISE_INLINE State<V> empty() const {
    return {lowest<T, V>(), Like<V, Position>(kNowhere)};
  }

  template <class V, class Block>
  DIMWISE_INLINE void add_block(State<V>& state, const Block& block) const {
    using Index = Like<V, Position>;
    // Backwards, so that the last to reach the maximum is the first, and -inf is found too.
    const int last = block.length - 1;
    const Index end = Position(block.positions.first + last * block.positions.step);
    const Index step = Position(block.positions.step);
    State<V> found = empty<V>();
    Index at = end;
    auto has_nan = is_nan(found.best);
    block.for_each([&](int /*chain*/, int i) {
      const V x = oriented(block(last - i));
      found.position = select(x >= found.best, at, found.position);
      found.best = max(x, found.best);
      has_nan = has_nan | is_nan(x);
      at = at - step;
    });
    // That passes NaN by, and may have kept the sign of a later zero.
    if (!skips_nan && (any(has_nan) || (is_real<T> && gives_value && any(is_zero(found.best))))) {
      at = end;
      block.again().for_each([&](int /*chain*/, int i) {
        const V x = oriented(block(last - i));
        const auto wins = is_nan(x) | (x == found.best);
        found = {select(wins, x, found.best), select(wins, at, found.position)};
        at = at - step;
      });
    }
    merge(state, found);
  }

  template <class V>
  DIMWISE_INLINE void merge(State<V>& state, const State<V>& other) const {
    const auto beats = [](const V& a, const V& b) { return (a > b) | (is_nan(a) & (b == b)); };
    const auto position =
        select(beats(state.best, other.best), state.position, min(other.position, state.position));
    state.position = select(beats(other.best, state.best), other.position, position);
    state.best = select(state.position == other.position, other.best, state.best);
  }

  // For a state whose elements were numbered from `offset` too early.
  template <class V>
  DIMWISE_INLINE void renumber(State<V>& state, int64_t offset) const {
    state.position = state.position + Position(offset);
  }

  template <class V>
  DIMWISE_INLINE Like<V, Position> result(const State<V>& state) const {
    using Index = Like<V, Position>;
    return select(state.position < Index(kNowhere), state.position, Index(-1));
  }
  template <class V>
  DIMWISE_INLINE V second_result(const State<V>& state) const {
    return oriented(state.best);
  }

 private:
  template <class V>
  DIMWISE_INLINE V oriented(const V& x) const {
    if constexpr (is_real<T>) {
      return x * Lane(is_min ? -1 : 1);
    } else {
      return x ^ V(-int64_t{is_min});
    }
  }
};

}  // namespace dimwise::DIMWISE_TARGET
