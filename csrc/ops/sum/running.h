// Running sums that never decrease on non-negative input, however the line is cut up.
#pragma once

#include "simd/unbounded.h"

namespace dimwise::DIMWISE_TARGET {

template <class T>
struct Cumsum {
  using Element = T;
  using Lane = ComputeType<T>;
  static constexpr double kIdentity = 0;

  template <class V>
  struct Total {
    std::conditional_t<is_double_precision<T>, UnboundedSum<V>, PlainSum<V>> sum;
    Component<V> lowest;  // the least term, or 0; kept for real types only

    DIMWISE_INLINE static Total empty() {
      return {decltype(sum)::of(constant<V>(0)), constant<Component<V>>(0)};
    }
    DIMWISE_INLINE void extend(const V& x) {
      sum.add(x);
      if constexpr (is_real<T>) lowest = min(x, lowest);
    }
    DIMWISE_INLINE void merge(const Total& later) {
      sum.add(later.sum);
      if constexpr (is_real<T>) lowest = min(later.lowest, lowest);
    }
    DIMWISE_INLINE SumOf<T, V> running() const {
      if constexpr (is_double_precision<T>) {
        return sum.bounded();
      } else {
        return sum;
      }
    }
  };

  template <class V>
  struct State {
    SumOf<T, V> sum;
    Component<V> ceiling;  // kept for real types only

    DIMWISE_INLINE static State after(const Total<V>& before) {
      return {before.running(), constant<Component<V>>(is_real<T> ? kInfinity : 0)};
    }
    // The next stretch starts from `through`, which was rounded differently from the sums here.
    // With no negative term so far, they may not pass it.
    DIMWISE_INLINE void end_at([[maybe_unused]] const Total<V>& through) {
      if constexpr (is_real<T>) {
        ceiling = select(through.lowest < V(0), ceiling, min(through.running().value(), ceiling));
      }
    }
    DIMWISE_INLINE void step(const V& x) { sum.add(x); }
    DIMWISE_INLINE V value() const {
      if constexpr (is_real<T>) {
        return min(ceiling, sum.value());
      } else {
        return sum.value();
      }
    }
  };
};

}  // namespace dimwise::DIMWISE_TARGET
