// Variance, standard deviation and mean in one pass.
//
// Values are summed as distances from a pivot, a short run at a time, and between runs the pivot
// moves to the mean so far. So the squares are never much larger than the variance they add up to,
// whatever the offset, and there is at most one division per run.
#pragma once

#include "math/exp_log.h"
#include "math/sum.h"

namespace dimwise::DIMWISE_TARGET {

// Moments of values of type T, which is float (for any narrower type too) or double.
template <class T, class V>
struct Moments {
  V count, pivot;
  V distances;        // the sum of x - pivot
  Sum<T, V> squares;  // the sum of (x - pivot)^2

  DIMWISE_INLINE static Moments empty() { return {V(0), V(0), V(0), Sum<T, V>::of(V(0))}; }

  DIMWISE_INLINE V mean() const { return pivot + distances / count; }
  DIMWISE_INLINE V central_squares() const {
    return max(V(0), squares.value() - distances * (distances / count));
  }
  DIMWISE_INLINE V scale() const { return V(1); }

  template <class Load, class Tick>
  DIMWISE_INLINE void absorb(int length, const Load& load, const Tick& tick) {
    const V run = V(double(length));
    // With digits to spare, it is enough to move the pivot whenever the count doubles.
    if (is_widest<T> || any(count + run >= floor_to_power_of_two(count) * 2)) {
      if (any(count > V(0))) {
        move_pivot(any(count < run) ? first_pivot(length, load) : mean());
      } else {
        const V first = first_pivot(length, load);
        pivot = select(is_finite(first), first, V(0));
      }
    }
    count = count + run;
    // float64 can afford only a few roundings before it has to compensate.
    const int batch = is_widest<T> ? 32 : length;
    DIMWISE_UNROLL_ON_GPU
    for (int first = 0; first < length; first += batch) {
      V sum[2] = {V(0), V(0)}, square[2] = {V(0), V(0)};
      const auto add = [&](int chain, int i) {
        const V distance = load(i) - pivot;
        sum[chain] = is_widest<T> ? sum[chain] + distance : add_on_multiplier(sum[chain], distance);
        square[chain] = mul_add(distance, distance, square[chain]);
      };
      const int end = min(first + batch, length), fours = end & ~3;
      DIMWISE_UNROLL_ON_GPU
      for (int i = first; i < fours; i += 4)
        tick(), add(0, i), add(1, i + 1), add(0, i + 2), add(1, i + 3);
      DIMWISE_UNROLL_ON_GPU
      for (int i = fours; i < end; ++i) add(0, i);
      distances = distances + (sum[0] + sum[1]);
      squares.add(square[0] + square[1]);
    }
  }

  DIMWISE_INLINE void merge(Moments other) {
    // Measured from the heavier side's pivot, so that a constant keeps its pivot exactly.
    const V base = select(count < other.count, other.pivot, pivot);
    const V total = count + other.count;
    const V centre = base + (distances_from(base) + other.distances_from(base)) / total;
    move_pivot(select(is_finite(centre), centre, base));
    other.move_pivot(pivot);
    count = total;
    distances = distances + other.distances;
    squares.add(other.squares);
  }

 private:
  DIMWISE_INLINE V distances_from(const V& point) const {
    return mul_add(count, pivot - point, distances);
  }

  // The pivot stays finite, so that an infinite value gives an infinite mean and not NaN.
  DIMWISE_INLINE void move_pivot(const V& wanted) {
    const V target = select(is_finite(wanted), wanted, pivot);
    const V shift = pivot - target, moved = distances_from(target);
    squares.add(select(is_finite(moved), shift * (distances + moved), V(0)));
    distances = moved;
    pivot = target;
  }

  // For a run that outweighs all before it. Any of its values costs at most log2(length) bits,
  // which only float64 cannot spare.
  template <class Load>
  DIMWISE_INLINE static V first_pivot(int length, const Load& load) {
    const V first = load(0);
    if constexpr (is_widest<T>) {
      V sum(0);
      DIMWISE_UNROLL_ON_GPU
      for (int i = 1; i < length; ++i) sum = sum + (load(i) - first);
      return first + sum / double(length);
    } else {
      return first;
    }
  }
};

// Moments of float64 values times a power of two, chosen so that no square leaves the range.
template <class V>
struct ScaledMoments {
  Moments<double, V> scaled;
  V peak;  // the largest magnitude so far

  DIMWISE_INLINE static ScaledMoments empty() { return {Moments<double, V>::empty(), V(0)}; }

  DIMWISE_INLINE V mean() const { return scaled.mean(); }
  DIMWISE_INLINE V central_squares() const { return scaled.central_squares(); }
  // Unscaled peaks in [2^-400, 2^470] leave room for 2^64 squares, and for the square of one ulp.
  DIMWISE_INLINE V scale() const {
    return select(peak > V(0x1p470), V(0x1p-560), select(peak < V(0x1p-400), V(0x1p700), V(1)));
  }

  template <class Load, class Tick>
  DIMWISE_INLINE void absorb(int length, const Load& load, const Tick& tick) {
    V even = peak, odd = max(abs(load(length - 1)), peak);
    DIMWISE_UNROLL_ON_GPU
    for (int i = 0; i + 1 < length; i += 2) {
      even = max(abs(load(i)), even);
      odd = max(abs(load(i + 1)), odd);
    }
    raise_peak(max(even, odd));
    const V factor = scale();
    scaled.absorb(length, [&](int i) { return load(i) * factor; }, tick);
  }

  DIMWISE_INLINE void merge(ScaledMoments other) {
    raise_peak(max(peak, other.peak));
    other.raise_peak(peak);
    scaled.merge(other.scaled);
  }

 private:
  DIMWISE_INLINE void raise_peak(const V& to) {
    const V before = scale();
    peak = to;
    if (!any(scale() != before)) return;
    const V ratio = scale() / before;
    scaled.pivot = scaled.pivot * ratio;
    scaled.distances = scaled.distances * ratio;
    scaled.squares.scale(ratio);
    scaled.squares.scale(ratio);
  }
};

template <class T, class V>
using RealMoments = std::conditional_t<is_widest<T>, ScaledMoments<V>, Moments<float, V>>;

template <class T>
struct ComplexMoments {
  RealMoments<T, double> re, im;

  DIMWISE_INLINE static ComplexMoments empty() {
    return {decltype(re)::empty(), decltype(im)::empty()};
  }

  template <class Load, class Tick>
  DIMWISE_INLINE void absorb(int length, const Load& load, const Tick& tick) {
    re.absorb(length, [&](int i) { return load(i).re; }, tick);
    im.absorb(length, [&](int i) { return load(i).im; }, [] {});
  }
  DIMWISE_INLINE void merge(const ComplexMoments& other) {
    re.merge(other.re);
    im.merge(other.im);
  }
};

template <class T>
struct Variance {
  using Element = T;
  using Lane = Wide<T>;
  using Result = double;
  using SecondResult = Lane;
  template <class V>
  using State = std::conditional_t<is_complex<T>, ComplexMoments<T>, RealMoments<T, V>>;

  double divisor;
  bool take_root;

  template <class V>
  DIMWISE_INLINE Component<V> result(const State<V>& state) const {
    if constexpr (is_complex<T>) {
      const double re = spread<double>(state.re), im = spread<double>(state.im);
      return take_root && !is_nan(re + im) ? ::hypot(re, im) : re + im;
    } else {
      return spread<V>(state);
    }
  }

  template <class V>
  DIMWISE_INLINE V second_result(const State<V>& state) const {
    if constexpr (is_complex<T>) {
      return {state.re.mean() / state.re.scale(), state.im.mean() / state.im.scale()};
    } else {
      return state.mean() / state.scale();
    }
  }

 private:
  template <class V>
  DIMWISE_INLINE V spread(const RealMoments<T, V>& moments) const {
    const V squares = moments.central_squares(), unit = 1 / moments.scale();
    const V variance = is_widest<T> ? squares / divisor : squares * (1 / divisor);
    return take_root ? sqrt(variance) * unit : variance * unit * unit;
  }
};

}  // namespace dimwise::DIMWISE_TARGET
