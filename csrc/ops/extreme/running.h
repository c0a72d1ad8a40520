// Running maxima and minima with their indices. As in torch, NaN wins and ties go to the last.
#pragma once

#include "simd/lanes.h"

namespace dimwise::DIMWISE_TARGET {

template <class T, bool IsMax>
struct Cumextreme {
  using Element = T;
  using Lane = std::conditional_t<is_real<T>, double, int64_t>;
  using SecondResult = int64_t;

  // A reverse scan counts from the end of its line: (i ^ -1) + length.
  int64_t flip, shift;

  template <class V>
  struct Total {
    using Index = Like<V, int64_t>;
    V best;
    Index index, count;

    DIMWISE_INLINE static Total empty() {
      if constexpr (is_real<T>) {
        return {V(IsMax ? -kInfinity : kInfinity), Index(0), Index(0)};
      } else {
        return {V(IsMax ? INT64_MIN : INT64_MAX), Index(0), Index(0)};
      }
    }
    DIMWISE_INLINE void extend(const V& x) {
      // A select would wait for the comparison before it.
      if constexpr (std::is_same_v<V, double>) {
        if (yields_to(x)) [[unlikely]] {
          best = x, index = count;
        }
        ++count;
      } else {
        take(x, count, yields_to(x), Index(1));
      }
    }
    DIMWISE_INLINE void merge(const Total& later) {
      take(later.best, count + later.index, yields_to(later.best) & (later.count > Index(0)),
           later.count);
    }

    // A total is all that the scan needs to carry, so it is the state too.
    DIMWISE_INLINE static Total after(const Total& before) { return before; }
    DIMWISE_INLINE void end_at(const Total& /*through*/) {}
    DIMWISE_INLINE void step(const V& x) { extend(x); }
    DIMWISE_INLINE V value() const { return best; }

    DIMWISE_INLINE auto yields_to(const V& x) const {
      return (IsMax ? x >= best : x <= best) | is_nan(x);
    }

   private:
    template <class Mask>
    DIMWISE_INLINE void take(const V& x, const Index& at, const Mask& wins, const Index& passed) {
      best = select(wins, x, best);
      index = select(wins, at, index);
      count = count + passed;
    }
  };

  template <class V>
  using State = Total<V>;

  template <class V>
  DIMWISE_INLINE Like<V, int64_t> second_value(const State<V>& state) const {
    return (state.index ^ flip) + shift;
  }
};

}  // namespace dimwise::DIMWISE_TARGET
