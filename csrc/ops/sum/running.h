// The accumulator of cumsum, which gives the sum of the elements so far.
//
// Each stretch of a line resumes from a total that was rounded differently from the running sums
// just before it, and may be slightly smaller. So those sums are capped at that total, and on
// non-negative input the results never decrease.
#pragma once

#include "ops/sum/accumulator.h"

namespace dimwise::DIMWISE_TARGET {

template <class T>
struct RunningSum {
  using Inputs = Types<T>;
  using Outputs = Types<T>;
  using Lane = ComputeType<T>;
  static constexpr bool kOrdered = false;
  static constexpr double kIdentity = 0;
  // On a GPU, sums of 16-bit terms step through a stretch in float32.
  static constexpr bool kHasNarrowCursor = sums_runs_in_float<T> && sizeof(T) == 2;

  // `lowest` and `ceiling` are kept for real types only.
  template <class V>
  struct State {
    StateOf<Sum<T>, V> sum;
    Component<V> lowest;  // the least term, or 0
  };
  // Unlike a state, a cursor overflows where a plain loop would. `ceiling` is the cap on its
  // results.
  template <class V>
  struct Cursor {
    SumOf<T, V> sum;
    Component<V> ceiling;
  };

  template <class V>
  DIMWISE_INLINE State<V> empty() const {
    return {};
  }
  template <class V>
  DIMWISE_INLINE void add(State<V>& state, const V& x) const {
    Sum<T>{}.add(state.sum, x);
    if constexpr (is_real<T>) state.lowest = min(x, state.lowest);
  }
  template <class Block>
    requires sums_runs_in_float<T>
  DIMWISE_INLINE void add_block(State<double>& state, const Block& block) const {
    NarrowSum sum;
    float lowest = 0;
    block.for_eights(
        [&](int chain, int i) {
          const float x = block.narrow(i, i);
          sum.chains[chain] += x;
          lowest = ::fminf(x, lowest);
        },
        [&] { sum.flush(); });
    // The sum may have overflowed only in float32, so it is redone in float64.
    if (!is_finite(sum.total)) {
      sum.total = 0;
      DIMWISE_NO_UNROLL
      for (int i = 0; i < block.length; ++i) sum.total += block(i);
    }
    merge(state, {{{sum.total}}, lowest});
  }
  template <class V>
  DIMWISE_INLINE void merge(State<V>& state, const State<V>& later) const {
    Sum<T>{}.merge(state.sum, later.sum);
    if constexpr (is_real<T>) state.lowest = min(later.lowest, state.lowest);
  }

  template <class V>
    requires(!kHasNarrowCursor)
  DIMWISE_INLINE Cursor<V> resume(const State<V>& before) const {
    const auto ceiling = constant<Component<V>>(is_real<T> ? kInfinity : 0);
    if constexpr (is_double_precision<T>) {
      return {before.sum.terms.bounded(), ceiling};
    } else {
      return {before.sum.terms, ceiling};
    }
  }
  template <class V>
    requires is_real<T>
  DIMWISE_INLINE void stop_at(Cursor<V>& cursor, const State<V>& through) const {
    const V cap = min(resume(through).sum.value(), cursor.ceiling);
    cursor.ceiling = select(through.lowest < V(0), cursor.ceiling, cap);
  }
  template <class V>
  DIMWISE_INLINE void step(Cursor<V>& cursor, const V& x) const {
    cursor.sum.add(x);
  }
  template <int, class V>
  DIMWISE_INLINE V read(const Cursor<V>& cursor) const {
    // Rounding is monotonic, so the comparison can be made in float32.
    if constexpr (sums_runs_in_float<T>) {
      return min(float(cursor.ceiling), float(cursor.sum.value()));
    } else if constexpr (is_real<T>) {
      return min(cursor.ceiling, cursor.sum.value());
    } else {
      return cursor.sum.value();
    }
  }

  // A float32 cursor for 16-bit terms. Its sum is divided by kUnit, so that bfloat16 terms cannot
  // overflow it within a stretch. The division is exact, since a term's lowest bit stays above that
  // of a subnormal float32.
  struct NarrowCursor {
    static constexpr float kUnit = std::is_same_v<T, BFloat16> ? 0x1p12f : 1;
    float sum, ceiling;
  };
  template <class V>
    requires kHasNarrowCursor
  DIMWISE_INLINE NarrowCursor resume(const State<V>& before) const {
    return {float(before.sum.terms.value() * (1. / NarrowCursor::kUnit)), float(kInfinity)};
  }
  DIMWISE_INLINE void stop_at(NarrowCursor& cursor, const State<double>& through) const {
    if (!(through.lowest < 0)) cursor.ceiling = min(resume(through).sum, cursor.ceiling);
  }
  DIMWISE_INLINE void step(NarrowCursor& cursor, double x) const {
    cursor.sum = mul_add(float(x), 1 / NarrowCursor::kUnit, cursor.sum);
  }
  template <int, class V>
  DIMWISE_INLINE V read(const NarrowCursor& cursor) const {
    return min(cursor.ceiling, cursor.sum) * NarrowCursor::kUnit;
  }

  // Takes the lanes of x as consecutive steps; see cpu/scan/rows.h. Float64 has no such form, since
  // compensating these sums would cost three times as much.
  template <class V>
    requires(!is_double_precision<T> && !is_complex<T>)
  DIMWISE_INLINE Cursor<V> step_across(Cursor<V>& cursor, V x) const {
    x = sums_across(x);
    Cursor<V> there = cursor;
    step(there, x);
    step(cursor, last_lane(x));
    return there;
  }

  // Like step_across(), in float32, which has both digits and range to spare for float16 terms.
  // Only the carry is in float64. The sums are capped so that rounding cannot take one above the
  // next carry.
  template <class Narrow>
    requires std::is_same_v<T, Half>
  DIMWISE_INLINE Narrow step_narrow(Cursor<Lane>& cursor, const Narrow& x) const {
    const Narrow own = sums_across(x), all_of_them = last_lane(own);
    const double through = cursor.sum.high + all_of_them.part[0][0];
    const Narrow sums = Narrow(float(cursor.sum.high)) + own;
    const Narrow cap(float(min(cursor.ceiling, through)));
    cursor.sum.high = through;
    return select(own <= all_of_them, min(cap, sums), sums);
  }

 private:
  // Returns the inclusive prefix sums of a vector's lanes, in log2(lanes) additions.
  template <class V>
  DIMWISE_INLINE static V sums_across(V x) {
    for_halves(x, [&](auto half) {
      x = x + keep_if(is_in_upper_half(x, half), end_of_lower_half(x, half));
    });
    return x;
  }
};

}  // namespace dimwise::DIMWISE_TARGET
