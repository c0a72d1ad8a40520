// The accumulator of skewness and kurtosis. In one pass it sums the first four powers of x - pivot,
// and from those sums it gives the statistic and what its derivative needs.
//
// Moving the sums to the mean cancels digits only if the pivot is many standard deviations away.
// The mean of any m of n values lies within sqrt(n / m) standard deviations of the mean of all n,
// since those m values alone add at least m times its squared distance to the sum of squares. So
// the pivot moves to the running mean whenever the count doubles, and then hardly a bit cancels,
// whatever the data's offset.
#pragma once

#include "core/accumulator.h"
#include "simd/unbounded.h"
#include "stats/shape.h"

namespace dimwise::DIMWISE_TARGET {

// The sums of (x - pivot)^k for k from 1 to 4. T is double, or float for any narrower element.
template <class T, class V, bool SkipsNan>
struct PowerSums {
  V count, pivot;
  SumOf<T, V> first, second, third, fourth;

  DIMWISE_INLINE static PowerSums empty() {
    const auto zero = SumOf<T, V>::of(V(0));
    return {V(0), V(0), zero, zero, zero, zero};
  }

  DIMWISE_INLINE V mean_offset() const { return first.value() / count; }
  DIMWISE_INLINE V mean() const { return pivot + mean_offset(); }
  // The rounding error of mean(): the exact mean is about mean() + residual().
  DIMWISE_INLINE V residual() const { return (pivot - mean()) + mean_offset(); }

  // A copy whose sums are about the unrounded mean. Its `pivot` cannot hold that, and is stale.
  DIMWISE_INLINE PowerSums centred() const {
    PowerSums sums = *this;
    sums.shift_sums(-mean_offset());
    return sums;
  }

  template <class Block>
  DIMWISE_INLINE void add_block(const Block& block) {
    choose_pivot(block.again());
    block.template for_batches<T>([&](int begin, int end) {
      // Four independent sums keep the adders busy, so one chain is enough.
      V present(0), sums[] = {V(0), V(0), V(0), V(0)};
      block.for_range(begin, end, [&](int /*chain*/, int i) {
        const V x = block(i), distance = unless_skipped(x, x - pivot), square = distance * distance;
        if constexpr (SkipsNan) present = present + unless_skipped(x, V(1));
        sums[0] = sums[0] + distance;
        sums[1] = sums[1] + square;
        sums[2] = mul_add(square, distance, sums[2]);
        sums[3] = mul_add(square, square, sums[3]);
      });
      count = count + (SkipsNan ? present : V(double(end - begin)));
      first.add(sums[0]), second.add(sums[1]), third.add(sums[2]), fourth.add(sums[3]);
    });
  }

  // Moves both sides to one pivot, their joint mean, after which their sums simply add.
  DIMWISE_INLINE void merge(PowerSums other) {
    // The joint mean is measured from the pivot of the side with more values, so that constant data
    // keeps its pivot exactly.
    const V base = select(count < other.count, other.pivot, pivot);
    move_pivot(base + (distances_from(base) + other.distances_from(base)) / (count + other.count));
    other.move_pivot(pivot);
    count = count + other.count;
    first.add(other.first), second.add(other.second);
    third.add(other.third), fourth.add(other.fourth);
  }

  DIMWISE_INLINE void rescale(const V& ratio) {
    const V square = ratio * ratio;
    pivot = pivot * ratio;
    first.scale(ratio), second.scale(square);
    third.scale(square * ratio), fourth.scale(square * square);
  }

 private:
  DIMWISE_INLINE static V unless_skipped([[maybe_unused]] const V& x, const V& term) {
    if constexpr (SkipsNan) {
      return zero_if(is_nan(x), term);
    } else {
      return term;
    }
  }

  // Moves the pivot to the mean if this block may take the count to the next power of two. Each
  // lane goes by its own count, so that its bits do not depend on its neighbours.
  template <class Block>
  DIMWISE_INLINE void choose_pivot(const Block& block) {
    const V length(double(block.length));
    const auto may_double = count + length >= floor_to_power_of_two(count) * 2;
    if (!any(may_double)) return;
    V target = mean();
    if (any(is_zero(count))) target = select(is_zero(count), some_value(block), target);
    // A block that outnumbers the earlier values may lie far from their mean, which can cancel 12
    // bits. Only float64 elements cannot spare those, so for them the mean includes the block.
    if constexpr (is_double_precision<T>) {
      if (any(count < length)) target = select(count < length, mean_with(block, target), target);
    }
    move_pivot(select(may_double, target, pivot));
  }

  // Returns one of the block's values, as a first pivot. It is not finite if all are skipped.
  template <class Block>
  DIMWISE_INLINE static V some_value(const Block& block) {
    if constexpr (SkipsNan) {
      V largest[] = {V(-kInfinity), V(-kInfinity)};
      block.for_each([&](int chain, int i) { largest[chain] = max(block(i), largest[chain]); });
      return max(largest[0], largest[1]);
    } else {
      return block(0);
    }
  }

  // The mean of the earlier values and the block. `guess` must be the earlier mean, if there is
  // one.
  template <class Block>
  DIMWISE_INLINE V mean_with(const Block& block, const V& guess) const {
    V values = count, distances(0);
    block.for_each([&](int /*chain*/, int i) {
      values = values + unless_skipped(block(i), V(1));
      distances = distances + unless_skipped(block(i), block(i) - guess);
    });
    return guess + distances / values;
  }

  // The sum of x - point over all the values.
  DIMWISE_INLINE V distances_from(const V& point) const {
    return mul_add(count, pivot - point, first.value());
  }

  // Ignores a pivot that is not finite, such as the mean of no values, so that values can still be
  // added afterwards.
  DIMWISE_INLINE void move_pivot(const V& wanted) {
    const V target = select(is_finite(wanted), wanted, pivot);
    shift_sums(pivot - target);
    pivot = target;
  }

  // Replaces each distance d by d + h. With S_k for the sum of d^k, the binomial theorem gives
  //
  //   S_1 += n h
  //   S_2 += 2 h S_1 + n h^2
  //   S_3 += 3 h S_2 + 3 h^2 S_1 + n h^3
  //   S_4 += 4 h S_3 + 6 h^2 S_2 + 4 h^3 S_1 + n h^4
  //
  // in terms of the old sums. Each line is evaluated by Horner's rule.
  DIMWISE_INLINE void shift_sums(const V& h) {
    const V s1 = first.value(), s2 = second.value(), s3 = third.value(), moved = count * h;
    first.add(moved);
    second.add(h * (moved + s1 * 2));
    third.add(h * (h * (moved + s1 * 3) + s2 * 3));
    fourth.add(h * (h * (h * (moved + s1 * 4) + s2 * 6) + s3 * 4));
  }
};

// HigherMomentCall describes this accumulator's parameters and statistics.
template <class T, bool SkipsNan>
struct HigherMoment {
  using Inputs = Types<T>;
  using Outputs = Types<double>;
  using Statistics = Types<double, double, double, double, double, double>;
  using Lane = double;
  static constexpr bool kOrdered = false;
  template <class V>
  using State = ScaledIfDouble<T, PowerSums<T, V, SkipsNan>, V, 4>;

  int order;
  bool bias;

  template <class V>
  DIMWISE_INLINE State<V> empty() const {
    return State<V>::empty();
  }
  template <class S, class Block>
  DIMWISE_INLINE void add_block(S& state, const Block& block) const {
    state.add_block(block);
  }
  template <class S>
  DIMWISE_INLINE void merge(S& state, const S& other) const {
    state.merge(other);
  }

  template <int K, class V>
  DIMWISE_INLINE V finish(const State<V>& state) const {
    const auto sums = state.inner.centred();
    const V n = sums.count, squares = sums.second.value();
    if constexpr (K == 0) {
      if (order == 3) return skewness(n, squares, sums.third.value(), bias);
      return kurtosis(n, squares, sums.fourth.value(), bias);
    } else if constexpr (K == 1) {
      return state.inner.mean() / state.scale();
    } else if constexpr (K == 2) {
      return state.inner.residual() / state.scale();
    } else if constexpr (K == 3) {
      return sqrt(squares / n) / state.scale();
    } else if constexpr (K == 4) {
      return skewness(n, squares, sums.third.value(), true);
    } else {
      return n;
    }
  }
};

}  // namespace dimwise::DIMWISE_TARGET
