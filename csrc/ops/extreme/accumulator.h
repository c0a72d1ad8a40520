// Minima and maxima. NaN wins unless it is skipped.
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
  using Inputs = Types<T>;
  using Lane = std::conditional_t<is_one_of<T, Half, BFloat16>, float, T>;
  using Outputs = Types<Component<Lane>, Component<Lane>>;
  static constexpr bool kOrdered = false, kIsCommon = is_real<T>;

  template <class V>
  struct State {
    Component<V> low, high;
    Component<V> nan;  // a sum of magnitudes, which is the cheapest way to remember a NaN
  };

  bool high_first, skips_nan;
  bool of_magnitudes;        // always, for complex numbers
  bool is_unsigned = false;  // for int64 that stands in for uint64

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
        watch(nan[kOnGpu ? 0 : chain], x);
      });
      if constexpr (!kOnGpu) watch(nan[0], nan[1]);
      state.nan = nan[0];
    };
    if constexpr (std::is_same_v<T, int64_t>) {  // whose comparisons are not cheap
      const auto keys = block.map([own = *this](const V& x) { return own.in_order(x); });
      if (!high_first) return take(keys);
      keys.for_each([&](int /*chain*/, int i) { state.high = max(keys(i), state.high); });
    } else if constexpr (std::is_integral_v<T>) {
      take(block);
    } else {
      if (is_complex<T> || of_magnitudes) return take(block.map([](const V& x) { return abs(x); }));
      if constexpr (is_real<T>) take(block);
    }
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
    // These keep their own zero against another.
    state.low = min(other.low, state.low), state.high = max(other.high, state.high);
    watch(state.nan, other.nan);
    if constexpr (is_real<T>) {
      const auto settle = [](V& extreme, const V& rival, const V& zero) {
        extreme = select(is_identical(rival, zero) & is_identical(extreme, -zero), zero, extreme);
      };
      settle(state.high, other.high, V(0));
      settle(state.low, other.low, -V(0));
    }
  }

  template <int K, class V>
  DIMWISE_INLINE Component<V> finish(const State<V>& state) const {
    return in_order(or_nan(state, K == 1 || high_first ? state.high : state.low));
  }

 private:
  // Undoes itself.
  template <class V>
  DIMWISE_INLINE V in_order(const V& x) const {
    if constexpr (std::is_same_v<T, int64_t>) {
      return x ^ V(is_unsigned ? INT64_MIN : 0);
    } else {
      return x;
    }
  }

  template <class V>
  DIMWISE_INLINE static void watch([[maybe_unused]] V& nan, [[maybe_unused]] const V& x) {
    if constexpr (!std::is_integral_v<T>) nan = nan + abs(x);
  }

  template <class V>
  DIMWISE_INLINE Component<V> or_nan(const State<V>& state, const Component<V>& x) const {
    return select(skips_nan ? state.low > state.high : is_nan(state.nan), state.nan, x);
  }
};

// Of the elements whose weight is not 0. With none, the lowest is above the highest.
template <class T>
struct MaskedExtremes : Extremes<T> {
  using Inputs = Types<T, T>;

  T of_none;

  template <class S, class Block>
  DIMWISE_INLINE void add_block(S& state, const Block& block) const {
    using V = decltype(block(0));
    // Masked elements all become one that is not, which changes no extreme.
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
    if constexpr (std::is_integral_v<T>) own.low = min(own.high, own.low);  // a maximum skips it
    this->merge(own, state);
    const auto has_none = is_zero(found);
    state = {select(has_none, state.low, own.low), select(has_none, state.high, own.high),
             select(has_none, state.nan, own.nan)};
  }

  template <int K, class V>
  DIMWISE_INLINE V finish(const StateOf<Extremes<T>, V>& state) const {
    return select(state.low > state.high, V(of_none), Extremes<T>::template finish<K, V>(state));
  }
};

}  // namespace dimwise::DIMWISE_TARGET
