// The kernels behind the gradients of minima and maxima. Ties counts the elements that equal an
// extreme, SharedByTies divides a gradient among them, and CumextremeGradient is the transpose of
// cummax and cummin.
#pragma once

#include "core/map.h"
#include "ops/extreme/indexed.h"

namespace dimwise::DIMWISE_TARGET {

// Gives the outputs of `Base`, an accumulator of extremes. Statistics 2 and 3 say how many elements
// equal each output, or are 1 if none does. For float32, a slice must be shorter than 2^31.
template <class Base>
struct Ties {
  using Inputs = typename Base::Inputs;
  using Lane = typename Base::Lane;
  using Count = typename Lead<Component<Lane>>::Position;
  using Outputs = typename Base::Outputs;
  using Statistics = Types<Component<Lane>, Component<Lane>, Count, Count>;
  static constexpr bool kOrdered = false, kIsCommon = Base::kIsCommon;

  template <class V>
  struct State {
    StateOf<Base, V> extremes;
    Like<V, Count> ties[2];
  };

  Base base;
  bool counts_both;  // If false, only the ties of the first output are counted.

  template <class V>
  DIMWISE_INLINE State<V> empty() const {
    return {base.template empty<V>(), {0, 0}};
  }

  template <class V, class Block>
  DIMWISE_INLINE void add_block(State<V>& state, const Block& block) const {
    const State<V> before = state;
    base.add_block(state.extremes, block);
    for_sides([&]<int K>() {
      const Component<V> extreme = finish<K, V>(state);
      Like<V, Count> ties = ties_with<K, V>(extreme, before);
      const auto count = [&](const auto& is_tied) {
        block.again().for_each([&](int /*chain*/, int i) {
          Like<V, Count> hit = keep_if(is_tied(block(i)), Like<V, Count>(1));
          if constexpr (count_of<Inputs> > 1) hit = zero_if(is_zero(block.weight(i)), hit);
          ties = ties + hit;
        });
      };
      if (const bool takes_sizes = is_complex<V> || base.of_magnitudes;
          takes_sizes || any(is_nan(extreme))) {
        count([&](const V& x) { return are_tied(takes_sizes ? abs(x) : real(x), extreme); });
      } else {
        count([&](const V& x) { return real(x) == extreme; });
      }
      state.ties[K] = ties;
    });
  }

  template <class V>
  DIMWISE_INLINE void merge(State<V>& state, const State<V>& other) const {
    const State<V> before = state;
    base.merge(state.extremes, other.extremes);
    for_sides([&]<int K>() {
      const Component<V> extreme = finish<K, V>(state);
      state.ties[K] = ties_with<K, V>(extreme, before) + ties_with<K, V>(extreme, other);
    });
  }

  template <int K, class V>
  DIMWISE_INLINE auto finish(const State<V>& state) const {
    if constexpr (K < 2) {
      return base.template finish<K, V>(state.extremes);
    } else {
      return max(state.ties[K - 2], Like<V, Count>(1));
    }
  }

 private:
  template <class F>
  DIMWISE_INLINE void for_sides(const F& f) const {
    f.template operator()<0>();
    if (counts_both) f.template operator()<1>();
  }
  template <class R>
  DIMWISE_INLINE static auto are_tied(const R& a, const R& b) {
    return (a == b) | (is_nan(a) & is_nan(b));
  }
  // The number of elements in `state` that equal `extreme`, given that none of them is beyond it.
  template <int K, class V>
  DIMWISE_INLINE Like<V, Count> ties_with(const Component<V>& extreme,
                                          const State<V>& state) const {
    return keep_if(are_tied(finish<K, V>(state), extreme), state.ties[K]);
  }
};

// Divides the minimum's gradient equally among the elements that equal it, and likewise the
// maximum's.
template <class T>
struct SharedByTies : MapOf<T, 6> {
  using Lane = T;  // Comparisons are exact and a share is rounded once, so T needs no widening.

  bool skips_nan;

  template <class V>
  DIMWISE_INLINE void prepare(V (&parameters)[6]) const {
    auto& [low, low_ties, low_share, high, high_ties, high_share] = parameters;
    low_share = low_share / low_ties, high_share = high_share / high_ties;
    // The count is no longer needed, so its place holds the share that a NaN element gets.
    low_ties =
        skips_nan ? V(0) : keep_if(is_nan(low), low_share) + keep_if(is_nan(high), high_share);
  }
  template <class V>
  DIMWISE_INLINE V apply(const V (&parameters)[6], const V& x) const {
    const auto& [low, nan_share, low_share, high, unused, high_share] = parameters;
    return select(is_nan(x), nan_share,
                  keep_if(x == low, low_share) + keep_if(x == high, high_share));
  }
};

// The transpose of a running extreme, which scans in the opposite direction. The gradient of each
// result goes to the element that its index names. Equal indices form a run that ends, in this
// direction, at that very element. So the scan sums each run, and gives the sum where the position
// equals the index, and 0 elsewhere.
template <class T>
struct CumextremeGradient {
  using Inputs = Types<T, double>;
  using Outputs = Types<T>;
  using Lane = double;
  static constexpr bool kOrdered = true;

  template <class V>
  struct State {
    V sum, index, count;
  };

  double first, direction;  // Step k of the scan is at position first + k * direction.

  template <class V>
  DIMWISE_INLINE State<V> empty() const {
    return {V(0), V(-1), V(0)};
  }
  template <class V>
  DIMWISE_INLINE void add(State<V>& state, const V& grad, const V& index) const {
    state = {keep_if(index == state.index, state.sum) + grad, index, state.count + V(1)};
  }
  template <class V>
  DIMWISE_INLINE void merge(State<V>& state, const State<V>& later) const {
    const V index = select(is_zero(later.count), state.index, later.index);
    state = {keep_if(index == state.index, state.sum) + later.sum, index,
             state.count + later.count};
  }
  template <int, class V>
  DIMWISE_INLINE V finish(const State<V>& state) const {
    return keep_if(mul_add(state.count, V(direction), V(first - direction)) == state.index,
                   state.sum);
  }
};

}  // namespace dimwise::DIMWISE_TARGET
