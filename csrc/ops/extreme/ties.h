// The gradients of minima and maxima: who has the lead, and how many share it.
#pragma once

#include "core/accumulator.h"
#include "core/map.h"

namespace dimwise::DIMWISE_TARGET {

// Gives the extreme, and then how many elements equal it, or 1 if none does.
template <class T, Weights W>
struct Ties {
  using Inputs = InputsWith<T, W>;
  using Outputs = Types<double, double>;
  using Lane = ComputeType<T>;
  static constexpr bool kOrdered = false;

  template <class V>
  struct State {
    Component<V> lead, ties, nans;
  };

  double turn;  // -1 for a minimum
  bool skips_nan;
  bool of_magnitudes;  // always, for complex numbers

  template <class V>
  DIMWISE_INLINE State<V> empty() const {
    using Real = Component<V>;
    return {Real(-kInfinity), Real(0), Real(0)};
  }

  template <class V, class Block>
  DIMWISE_INLINE void add_block(State<V>& state, const Block& block) const {
    using Real = Component<V>;
    const auto is_absent = [&]([[maybe_unused]] int i) {
      if constexpr (are_given<W>) {
        return is_zero(block.weight(i));
      } else {
        return is_nan(Real(0));  // in no lane
      }
    };
    // NaN for an element that is masked, which then equals nothing.
    const auto key = [&](int i) {
      const Real size = is_complex<T> || of_magnitudes ? abs(block(i)) : real(block(i));
      return select(is_absent(i), Real(kNan), size * turn);
    };
    Real tops[] = {Real(-kInfinity), Real(-kInfinity)};
    auto has_nan = is_nan(Real(0));
    block.for_each([&](int chain, int i) {
      const Real x = key(i);
      tops[chain] = max(x, tops[chain]);
      has_nan = has_nan | is_nan(x);
    });
    State<V> found{max(tops[0], tops[1]), Real(0), Real(0)};
    if (!any(has_nan | (found.lead >= state.lead))) return;  // as is usual, far into a slice
    block.again().for_each([&](int /*chain*/, int i) {
      const Real x = key(i);
      found.ties = found.ties + keep_if(x == found.lead, Real(1));
      found.nans = found.nans + zero_if(is_absent(i), keep_if(is_nan(x), Real(1)));
    });
    merge(state, found);
  }

  template <class S>
  DIMWISE_INLINE void merge(S& state, const S& other) const {
    const auto lead = max(state.lead, other.lead);
    state = {lead,
             keep_if(state.lead == lead, state.ties) + keep_if(other.lead == lead, other.ties),
             state.nans + other.nans};
  }

  template <int K, class V>
  DIMWISE_INLINE Component<V> finish(const State<V>& state) const {
    using Real = Component<V>;
    const auto nan_wins = state.nans > Real(skips_nan ? kInfinity : 0);
    return K == 0 ? select(nan_wins, Real(kNan), state.lead * turn)
                  : max(select(nan_wins, state.nans, state.ties), Real(1));
  }
};

// The elements that equal the minimum share one gradient, and those that equal the maximum another.
template <class T>
struct SharedByTies : MapOf<T, 6> {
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
