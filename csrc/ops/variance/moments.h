// The state behind a variance. It takes blocks of values in one pass, and gives their count, mean
// and sum of squared deviations.
//
// Values are summed as distances from a pivot, a short block at a time, and between blocks the
// pivot moves to the mean so far. With d the sum of the distances, the mean is pivot + d / count,
// and the sum of squared deviations is squares - d^2 / count. A pivot near the mean keeps that
// subtraction from cancelling, however large the mean is, at the cost of at most one division per
// block.
#pragma once

#include "core/block.h"
#include "ops/variance/narrow.h"
#include "simd/unbounded.h"

namespace dimwise::DIMWISE_TARGET {

// On the CPU a negative weight makes the variance NaN. Searching for negative weights takes another
// pass over memory, so the caller does it only after such a result.
template <Weights W>
inline constexpr bool marks_negative_weights = are_given<W> && !kOnGpu;

// The sum of some scaled weights, and the sum of their products in pairs. The second equals
// ((sum w)^2 - sum w^2) / 2, but that form would cancel where one weight is nearly all of the sum.
template <class T, class V>
struct WeightSums : WeightScale<T, V> {
  SumOf<T, V> total, pairs;

  DIMWISE_INLINE static WeightSums of(const V& total, const V& pairs = V(0)) {
    return {{}, SumOf<T, V>::of(total), SumOf<T, V>::of(pairs)};
  }
  DIMWISE_INLINE V value() const { return total.value(); }
  DIMWISE_INLINE void add(const WeightSums& other) {
    pairs.add(mul_add(value(), other.value(), other.pairs.value()));
    total.add(other.total);
  }
};

// T is the precision of the values: double, or float for any narrower type.
template <class T, class V, Weights W>
struct Moments {
  V pivot;
  V distances;          // the sum of x - pivot
  SumOf<T, V> squares;  // the sum of (x - pivot)^2
  // Only given weights can be fractions, which round as they add up.
  std::conditional_t<are_given<W>, WeightSums<T, V>, PlainSum<V>> weight;

  DIMWISE_INLINE static Moments empty() {
    return {V(0), V(0), SumOf<T, V>::of(V(0)), decltype(weight)::of(V(0))};
  }

  DIMWISE_INLINE V count() const { return weight.value(); }
  // The factor that count(), `distances` and `squares` share. See WeightScale.
  DIMWISE_INLINE V weight_scale() const {
    if constexpr (kScalesWeights) {
      return weight.scale();
    } else {
      return V(1);
    }
  }
  DIMWISE_INLINE V saved_weight_scale() const {
    if constexpr (kScalesWeights) {
      return weight.saved_scale();
    } else {
      return V(1);
    }
  }
  DIMWISE_INLINE V mean() const { return pivot + drift(); }
  // Returns the rounding error of mean().
  DIMWISE_INLINE V residual() const {
    return keep_if(is_finite(mean()), (pivot - mean()) + drift());
  }
  DIMWISE_INLINE V central_squares() const {
    return max(V(0), squares.value() - distances * drift());
  }

  template <class Block>
  DIMWISE_INLINE void add_block(const Block& block) {
    if constexpr (W == Weights::Equal) {
      choose_pivot(block.again());
      add(block);
    } else if constexpr (kScalesWeights) {
      V peaks[] = {weight.peak, weight.peak};
      block.again().for_each(
          [&](int chain, int i) { peaks[chain] = max(block.weight(i), peaks[chain]); });
      raise_peak_weight(max(peaks[0], peaks[1]));
      const V scale = weight.scale();
      add_weighted(block.with(block.load, [&](int i) { return block.weight(i) * scale; }));
    } else {
      add_weighted(block);
    }
  }

  // choose_pivot() and add_sums() are the two halves of add_block() for equal weights. They serve a
  // caller whose loop takes other sums too, such as a covariance.
  template <class Block>
  DIMWISE_INLINE void choose_pivot(const Block& block) {
    const V length = V(double(block.length));
    // Float64 sums have digits to spare for narrower values, so for those the pivot moves only when
    // the count reaches a power of two.
    if (!is_double_precision<T> && !any(count() + length >= floor_to_power_of_two(count()) * 2))
      return;
    if (any(count() > V(0))) {
      move_pivot(any(count() < length) ? first_pivot(block) : mean());
    } else {
      const V first = first_pivot(block);
      pivot = select(is_finite(first), first, V(0));
    }
  }
  DIMWISE_INLINE void add_sums(int length, const V& of_distances, const V& of_squares) {
    weight.add(V(double(length)));
    distances = distances + of_distances;
    squares.add(of_squares);
  }

  // Adds a block of `length` values that has been summed about a centre of its own.
  DIMWISE_INLINE void add(const CentredSums& block, int length) {
    const Moments own{block.centre, block.distances, {block.squares}, {double(length)}};
    if (count() == 0) {
      *this = own;
    } else {
      keep_pivot_near();
      absorb(own);
    }
  }

  DIMWISE_INLINE void merge(Moments other) {
    if constexpr (kHasSpareDigits) {
      // The merged state keeps the heavier side's pivot, and moves it only if it is far from the
      // mean.
      const V base = select(count() < other.count(), other.pivot, pivot);
      const V moved = distances_from(base);
      squares.high = mul_add(pivot - base, distances + moved, squares.high);
      pivot = base, distances = moved;
      absorb(other);
      keep_pivot_near();
    } else {
      if constexpr (kScalesWeights) {
        raise_peak_weight(max(weight.peak, other.weight.peak));
        other.raise_peak_weight(weight.peak);
      }
      // The new mean is computed from the heavier side's pivot, so that equal values keep their
      // pivot exactly.
      const V base = select(count() < other.count(), other.pivot, pivot);
      const V centre =
          base + (distances_from(base) + other.distances_from(base)) / (count() + other.count());
      move_pivot(select(is_finite(centre), centre, base));
      other.move_pivot(pivot);
      weight.add(other.weight);
      distances = distances + other.distances;
      squares.add(other.squares);
    }
  }

  DIMWISE_INLINE void rescale(const V& ratio) {
    pivot = pivot * ratio;
    distances = distances * ratio;
    squares.scale(ratio);
    squares.scale(ratio);
  }

 private:
  // Whether float64 has digits to spare for these values on a GPU, which uses them to avoid
  // divisions.
  static constexpr bool kHasSpareDigits = sums_runs_in_float<T> && W == Weights::Equal;
  static constexpr bool kScalesWeights = is_double_precision<T> && are_given<W>;

  DIMWISE_INLINE void raise_peak_weight(const V& peak) {
    const V before = weight.scale();
    weight.peak = peak;
    if (!any(weight.scale() != before)) return;
    const V ratio = weight.scale() / before;
    distances = distances * ratio;
    squares.scale(ratio), weight.total.scale(ratio);
    weight.pairs.scale(ratio), weight.pairs.scale(ratio);
  }

  // Returns mean - pivot.
  DIMWISE_INLINE V drift() const {
    if constexpr (kHasSpareDigits) {
      // This divides by two steps of Newton's method. The first refines an approximate 1 / count,
      // which slices of one length share. The second corrects the quotient, so that it is exact
      // whenever float64 can hold it.
      const double approx = approx_reciprocal(float(count()));
      const double share = mul_add(mul_add(-approx, count(), 1.), approx, approx);
      const double first = distances * share;
      return is_finite(first) ? mul_add(mul_add(-first, count(), distances), share, first) : first;
    } else {
      return distances / count();
    }
  }

  // Moves the pivot to the mean if central_squares() would otherwise lose more than 8 bits.
  DIMWISE_INLINE void keep_pivot_near() {
    constexpr double kMostCancelled = 1 - 0x1p-8;
    if (distances * distances > squares.value() * (count() * kMostCancelled)) move_pivot(mean());
  }

  // Adds other moments to these, after shifting them to this pivot as move_pivot() would.
  DIMWISE_INLINE void absorb(const Moments& other) {
    const V moved = other.distances_from(pivot);
    squares.add(mul_add(other.pivot - pivot, other.distances + moved, other.squares.value()));
    distances += moved;
    weight.add(other.weight);
  }

  template <class Block>
  DIMWISE_INLINE void add(const Block& block) {
    if constexpr (W == Weights::Equal) weight.add(V(double(block.length)));
    block.template for_batches<T>([&](int first, int end) {
      V sum[] = {V(0), V(0)}, square[] = {V(0), V(0)}, mass[] = {V(0), V(0)};
      [[maybe_unused]] V pairs[] = {V(0), V(0)}, least[] = {V(0), V(0)};
      block.for_range(first, end, [&](int chain, int i) {
        const V distance = block(i) - pivot;
        V weighted = distance;
        if constexpr (W != Weights::Equal) {
          weighted = weighted * block.weight(i);
          if constexpr (are_given<W>)
            pairs[chain] = mul_add(mass[chain], block.weight(i), pairs[chain]);
          if constexpr (marks_negative_weights<W>)
            least[chain] = min(block.weight(i), least[chain]);
          mass[chain] = mass[chain] + block.weight(i);
        }
        sum[chain] =
            is_double_precision<T> ? sum[chain] + weighted : add_by_fma(sum[chain], weighted);
        square[chain] = mul_add(weighted, distance, square[chain]);
      });
      if constexpr (are_given<W>) {
        weight.add(weight.of(mass[0] + mass[1], mul_add(mass[0], mass[1], pairs[0] + pairs[1])));
      } else if constexpr (W == Weights::NotNan) {
        weight.add(mass[0] + mass[1]);
      }
      if constexpr (marks_negative_weights<W>)
        square[0] = select(min(least[0], least[1]) < V(0), V(kNan), square[0]);
      distances = distances + (sum[0] + sum[1]);
      squares.add(square[0] + square[1]);
    });
  }

  // Chooses a pivot for a block that outweighs all before it. Using one of its values costs at most
  // log2(length) bits. Only float64 values cannot spare those, and get the block's mean instead.
  template <class Block>
  DIMWISE_INLINE static V first_pivot(const Block& block) {
    const V first = block(0);
    if constexpr (is_double_precision<T>) {
      V sum[] = {V(0), V(0)};
      block.for_each([&](int chain, int i) { sum[chain] = sum[chain] + (block(i) - first); });
      return first + (sum[0] + sum[1]) / double(block.length);
    } else {
      return first;
    }
  }

  // With weights, any element may outweigh all the others, so no pivot is safe beforehand. If the
  // pivot turns out to be too far from the mean, the block is redone from that mean. Each try comes
  // about 50 bits closer, and float64's exponents span about 2048 bits.
  template <class Block>
  DIMWISE_INLINE void add_weighted(const Block& block) {
    constexpr double kMostCancelled = is_double_precision<T> ? 0.5 : 1 - 0x1p-10;
    const Moments before = *this;
    for (int tries_left = 2048 / 50;; --tries_left) {
      add(block);
      const V shift = distances / count();
      const auto is_far = distances * shift > squares.value() * kMostCancelled;
      const V better = select(is_far & is_finite(shift), pivot + shift, pivot);
      if (tries_left == 0 || !any(better != pivot)) break;
      *this = before;
      move_pivot(better);
    }
    if constexpr (is_double_precision<T>) move_pivot(mean());
  }

  DIMWISE_INLINE V distances_from(const V& point) const {
    return mul_add(count(), pivot - point, distances);
  }

  // Moves the pivot. If each distance grows by `shift`, the squares grow by
  // 2 shift distances + count shift^2, which is shift (distances + moved). The pivot stays finite,
  // so that an infinite value gives an infinite mean and not NaN.
  DIMWISE_INLINE void move_pivot(const V& wanted) {
    const V target = select(is_finite(wanted), wanted, pivot);
    const V shift = pivot - target, moved = distances_from(target);
    squares.add(keep_if(is_finite(moved), shift * (distances + moved)));
    distances = moved;
    pivot = target;
  }
};

template <class T, class V, Weights W>
using RealMoments =
    ScaledIfDouble<T, Moments<std::conditional_t<is_double_precision<T>, double, float>, V, W>, V>;

template <class T, Weights W>
struct ComplexMoments {
  RealMoments<T, double, W> re, im;

  DIMWISE_INLINE static ComplexMoments empty() {
    return {decltype(re)::empty(), decltype(im)::empty()};
  }

  template <class Block>
  DIMWISE_INLINE void add_block(const Block& block) {
    re.add_block(block.map([](Complex128 z) { return z.re; }));
    im.add_block(block.again().map([](Complex128 z) { return z.im; }));
  }
  DIMWISE_INLINE void merge(const ComplexMoments& other) {
    re.merge(other.re);
    im.merge(other.im);
  }
};

}  // namespace dimwise::DIMWISE_TARGET
