// The accumulators that reduce a slice to its minimum and maximum, with or without a mask. Any NaN
// makes the result NaN, unless NaN is skipped.
#pragma once

#include <limits>

#include "core/accumulator.h"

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

// Reverses the order of numbers, and is its own inverse. Integers flip their bits, since negation
// could overflow.
template <class T, class V>
DIMWISE_INLINE V opposite(const V& x) {
  if constexpr (std::is_integral_v<T>) {
    return V(x ^ V(T(-1)));
  } else {
    return -x;
  }
}

// Finds the minimum and the maximum together, which costs less than reading the memory does.
// Comparisons are exact, so floats are not widened. As in IEEE 754's maximum and minimum, +0 is
// greater than -0, so the result never depends on the order of the elements.
template <class T>
struct Extremes {
  using Inputs = Types<T>;
  using Lane = std::conditional_t<is_one_of<T, Half, BFloat16>, float, T>;
  using Outputs = Types<Component<Lane>, Component<Lane>>;
  static constexpr bool kOrdered = false, kIsCommon = is_real<T>;

  template <class V>
  struct State {
    Component<V> low, high;
    Component<V> nan;  // a sum of magnitudes, which is the cheapest way to remember a NaN
  };

  bool high_first, skips_nan;  // With high_first, output 0 is the maximum.
  bool of_magnitudes;          // whether to compare absolute values, as complex numbers always do
  bool is_unsigned = false;    // whether int64 lanes hold uint64 values

  template <class V>
  DIMWISE_INLINE State<V> empty() const {
    using Real = Component<V>;
    return {opposite<T>(lowest<T, Real>()), lowest<T, Real>(), Real(0)};
  }

  template <class V, class Block>
  DIMWISE_INLINE void add_block(State<V>& state, const Block& block) const {
    const auto take = [&](const auto& values) {
      Component<V> nan[] = {state.nan, Component<V>(0)};
      values.for_each([&](int chain, int i) {
        const Component<V> x = values(i);
        state.low = min_of_numbers(x, state.low), state.high = max_of_numbers(x, state.high);
        track_nan(nan[kOnGpu ? 0 : chain], x);
      });
      if constexpr (!kOnGpu) track_nan(nan[0], nan[1]);
      state.nan = nan[0];
    };
    // Comparing int64 is slow, so the minimum is left out where only the maximum is wanted.
    if constexpr (std::is_same_v<T, int64_t>) {
      const auto keys = block.map([own = *this](const V& x) { return own.flip_if_unsigned(x); });
      if (!high_first) return take(keys);
      keys.for_each([&](int /*chain*/, int i) { state.high = max(keys(i), state.high); });
    } else if constexpr (std::is_integral_v<T>) {
      take(block);
    } else {
      if (is_complex<T> || of_magnitudes) return take(block.map([](const V& x) { return abs(x); }));
      if constexpr (is_real<T>) take(block);
    }
    if constexpr (is_real<T>) {
      // Comparisons cannot tell +0 from -0. If the extreme is the zero that should lose, search the
      // block for the other one.
      const auto fix_zero_sign = [&](V& extreme, const V& zero) {
        if (!any(is_identical(extreme, -zero))) return;
        auto found = is_identical(block(0), zero);
        block.again().for_each(
            [&](int /*chain*/, int i) { found = found | is_identical(block(i), zero); });
        extreme = select(found & is_identical(extreme, -zero), zero, extreme);
      };
      fix_zero_sign(state.high, V(0));
      if (!high_first) fix_zero_sign(state.low, -V(0));
    }
  }

  template <class V>
  DIMWISE_INLINE void merge(State<V>& state, const State<V>& other) const {
    // Between two zeros, min() and max() keep the state's own, whose sign is corrected below.
    state.low = min(other.low, state.low), state.high = max(other.high, state.high);
    track_nan(state.nan, other.nan);
    if constexpr (is_real<T>) {
      const auto fix_zero_sign = [](V& extreme, const V& rival, const V& zero) {
        extreme = select(is_identical(rival, zero) & is_identical(extreme, -zero), zero, extreme);
      };
      fix_zero_sign(state.high, other.high, V(0));
      fix_zero_sign(state.low, other.low, -V(0));
    }
  }

  template <int K, class V>
  DIMWISE_INLINE Component<V> finish(const State<V>& state) const {
    return flip_if_unsigned(or_nan(state, K == 1 || high_first ? state.high : state.low));
  }

 private:
  // Maps uint64 values to int64 values in the same order, and back again.
  template <class V>
  DIMWISE_INLINE V flip_if_unsigned(const V& x) const {
    if constexpr (std::is_same_v<T, int64_t>) {
      return x ^ V(is_unsigned ? INT64_MIN : 0);
    } else {
      return x;
    }
  }

  template <class V>
  DIMWISE_INLINE static void track_nan([[maybe_unused]] V& nan, [[maybe_unused]] const V& x) {
    if constexpr (!std::is_integral_v<T>) nan = nan + abs(x);
  }

  template <class V>
  DIMWISE_INLINE Component<V> or_nan(const State<V>& state, const Component<V>& x) const {
    return select(skips_nan ? state.low > state.high : is_nan(state.nan), state.nan, x);
  }
};

// The extremes of the elements whose weight is not 0. If there are none, the state has low > high,
// and the result is `empty_value`.
template <class T>
struct MaskedExtremes : Extremes<T> {
  using Inputs = Types<T, T>;

  T empty_value;

  template <class S, class Block>
  DIMWISE_INLINE void add_block(S& state, const Block& block) const {
    using V = decltype(block(0));
    // Each masked element is replaced by a copy of an unmasked one, which changes no extreme.
    V stand_in(0), found(0);
    block.again().for_each([&](int /*chain*/, int i) {
      stand_in = select(is_zero(block.weight(i)), stand_in, block(i));
      found = max(block.weight(i), found);
    });
    S own = this->template empty<V>();
    const auto element = [&](int i) {
      return select(is_zero(block.weight(i)), stand_in, block(i));
    };
    Extremes<T>::add_block(own, block.with(element, block.weight));
    // For a maximum, Extremes may leave `low` unset, which finish() would take for an empty slice.
    if constexpr (std::is_integral_v<T>) own.low = min(own.high, own.low);
    this->merge(own, state);
    const auto has_none = is_zero(found);
    state = {select(has_none, state.low, own.low), select(has_none, state.high, own.high),
             select(has_none, state.nan, own.nan)};
  }

  template <int K, class V>
  DIMWISE_INLINE V finish(const StateOf<Extremes<T>, V>& state) const {
    return select(state.low > state.high, V(empty_value),
                  Extremes<T>::template finish<K, V>(state));
  }
};

}  // namespace dimwise::DIMWISE_TARGET
