// The gradients of minima and maxima: who has the lead, and how many share it.
#pragma once

#include "core/map.h"
#include "ops/extreme/indexed.h"

namespace dimwise::DIMWISE_TARGET {

// Gives the extreme, and then how many elements equal it, or 1 if none does. For float32 a slice
// has to be shorter than 2^31.
template <class T, Weights W>
struct Ties {
  using Inputs = InputsWith<T, W>;
  using Lane = T;
  using Count = typename Lead<Component<T>>::Position;
  using Outputs = Types<Component<T>, Count>;
  static constexpr bool kOrdered = false;

  template <class V>
  struct State {
    Component<V> lead;
    Like<V, Count> ties, nans;
  };

  Component<T> turn;  // -1 for a minimum
  bool skips_nan;
  bool of_magnitudes;  // always, for complex numbers

  template <class V>
  DIMWISE_INLINE State<V> empty() const {
    return {Component<V>(-kInfinity), 0, 0};
  }

  template <class V>
  DIMWISE_INLINE void add(State<V>& state, const V& x) const {
    const Like<V, Count> one(1);
    const Component<V> key = (is_complex<T> || of_magnitudes ? abs(x) : real(x)) * turn;
    state.ties = zero_if(key > state.lead, state.ties) + keep_if(key >= state.lead, one);
    state.lead = max(key, state.lead);
    state.nans = state.nans + keep_if(is_nan(key), one);
  }
  // A masked element becomes a NaN that is not counted.
  template <class V>
  DIMWISE_INLINE void add(State<V>& state, const V& x, const V& weight) const {
    add(state, select(is_zero(weight), constant<V>(kNan), x));
    state.nans = state.nans - keep_if(is_zero(weight), Like<V, Count>(1));
  }

  template <class S>
  DIMWISE_INLINE void merge(S& state, const S& other) const {
    const auto lead = max(state.lead, other.lead);
    state = {lead,
             keep_if(state.lead == lead, state.ties) + keep_if(other.lead == lead, other.ties),
             state.nans + other.nans};
  }

  template <int K, class V>
  DIMWISE_INLINE auto finish(const State<V>& state) const {
    using Counts = Like<V, Count>;
    const Counts nans = skips_nan ? Counts(0) : state.nans;
    if constexpr (K == 0) {
      return select(nans > Counts(0), Component<V>(kNan), state.lead * turn);
    } else {
      return max(select(nans > Counts(0), nans, state.ties), Counts(1));
    }
  }
};

// The elements that equal the minimum share one gradient, and those that equal the maximum another.
template <class T>
struct SharedByTies : MapOf<T, 6> {
  using Lane = T;  // comparing is exact, and a share takes one rounding

  template <class V>
  DIMWISE_INLINE void prepare(V (&parameters)[6]) const {
    auto& [low, low_ties, low_share, high, high_ties, high_share] = parameters;
    low_share = low_share / low_ties, high_share = high_share / high_ties;
    low_ties = keep_if(is_nan(low), low_share) + keep_if(is_nan(high), high_share);
  }
  template <class V>
  DIMWISE_INLINE V apply(const V (&parameters)[6], const V& x) const {
    const auto& [low, nan_share, low_share, high, unused, high_share] = parameters;
    return select(is_nan(x), nan_share,
                  keep_if(x == low, low_share) + keep_if(x == high, high_share));
  }
};

// The transpose of a running extreme, to be run the other way. Each gradient goes to the index that
// comes with it, and equal indices are neighbours: so this sums runs, and gives each sum at the
// step where its index points.
template <class T>
struct RunsToLeads {
  using Inputs = Types<T, double>;
  using Outputs = Types<T>;
  using Lane = double;
  static constexpr bool kOrdered = true;

  template <class V>
  struct State {
    V sum, index, count;
  };

  double first, direction;  // of the positions that it goes through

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
