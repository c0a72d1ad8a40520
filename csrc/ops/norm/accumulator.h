// Accumulators that reduce elements to a p-norm in float64. Small whole orders sum plain powers.
// Other orders sum exponentials relative to the largest term, which cannot overflow.
#pragma once

#include "stats/exp_sum.h"

namespace dimwise::DIMWISE_TARGET {

// The sum of |x|^Order, for elements of type T.
template <class T, class V, int Order>
struct PowerSum {
  using Real = Component<V>;
  SumOf<T, Real> sum;

  DIMWISE_INLINE static PowerSum empty() { return {}; }

  template <class Block>
  DIMWISE_INLINE void add_block(const Block& block) {
    if constexpr (!kOnGpu && sizeof(T) == 2 && sizeof(V) > sizeof(double)) {
      if (add_narrow(block)) return;
    }
    block.template for_batches<T>([&](int first, int end) {
      Real powers[2]{};
      block.for_range(first, end, [&](int chain, int i) {
        const V x = block(i);
        if constexpr (Order == 1) {
          powers[chain] = add_by_fma(powers[chain], abs(x));
        } else if constexpr (is_complex<V>) {
          powers[chain] = powers[chain] + mul_add(x.re, x.re, x.im * x.im);
        } else {
          powers[chain] = mul_add(x, x, powers[chain]);
        }
      });
      sum.add(powers[0] + powers[1]);
    });
  }
  DIMWISE_INLINE void merge(const PowerSum& other) { sum.add(other.sum); }
  DIMWISE_INLINE void rescale(const Real& ratio) { sum.scale(ratio), sum.scale(ratio); }

  // Sums the powers of 16-bit elements in float32, which has digits to spare and twice the lanes.
  // Returns false, having added nothing, if a power may have left its range.
  template <class Block>
  DIMWISE_INLINE bool add_narrow(const Block& block) {
    using Narrow = decltype(block.narrow(0, 0));
    const auto plus_power = [](const auto& sum, const auto& x) {
      return Order == 1 ? sum + abs(x) : mul_add(x, x, sum);
    };
    Narrow chains[] = {Narrow(0), Narrow(0)};
    int i = 0;
    for (; i + 4 <= block.length; i += 4) {
      block.prefetch();
      const Narrow x = block.narrow(i, i + 1), y = block.narrow(i + 2, i + 3);
      chains[0] = plus_power(chains[0], x), chains[1] = plus_power(chains[1], y);
    }
    const Narrow both = chains[0] + chains[1];
    V total = widened(both, 0) + widened(both, 1);
    const V least(Order == 1 || i == 0 ? 0 : 0x1p-100);
    if (std::is_same_v<T, BFloat16> && !all((total >= least) & is_finite(total))) return false;
    for (; i < block.length; ++i) total = plus_power(total, block(i));
    return sum.add(total), true;
  }
};

template <class T, int Order>
struct Norm {
  using Inputs = Types<T>;
  using Outputs = Types<double>;
  using Statistics = Outputs;
  using Lane = ComputeType<T>;
  static constexpr bool kOrdered = false, kIsCommon = Order == 2;
  template <class V>
  using State = std::conditional_t<Order == 1, Unscaled<PowerSum<T, V, 1>, Component<V>>,
                                   ScaledIfDouble<T, PowerSum<T, V, 2>, Component<V>>>;

  template <class V>
  DIMWISE_INLINE State<V> empty() const {
    return State<V>::empty();
  }
  template <class S, class Block>
  DIMWISE_INLINE void add_block(S& state, const Block& block) const {
    if constexpr (!kOnGpu && Order == 2 && is_double_precision<T>) {
      if (add_unscaled(state, block)) return;
      return state.add_block(block.again());
    }
    state.add_block(block);
  }
  template <class S>
  DIMWISE_INLINE void merge(S& state, const S& other) const {
    state.merge(other);
  }
  template <int, class V>
  DIMWISE_INLINE Component<V> finish(const State<V>& state) const {
    const Component<V> sum = state.inner.sum.value();
    if constexpr (Order == 2 && is_double_precision<T>)
      return sqrt(sum) * invert_power_of_two(state.scale());
    return Order == 1 ? sum : sqrt(sum);
  }

 private:
  // A sum of squares of an ordinary size shows that the scale is 1, without a pass to find the
  // peak. Returns false, having added nothing, for any other sum.
  template <class S, class Block>
  DIMWISE_INLINE static bool add_unscaled(S& state, const Block& block) {
    using Real = decltype(state.peak);
    auto inner = state.inner;
    inner.add_block(block);
    const Real sum = inner.sum.high;
    const auto was_unscaled = (state.scale() == Real(1)) | is_zero(state.peak);
    if (!all(was_unscaled & (sum > Real(0x1p-700)) & (sum < Real(0x1p900)))) return false;
    state = {max(state.peak, Real(1)), inner};
    return true;
  }
};

// The Measure with which ExpSum adds up |x|^order.
struct Powers {
  template <class V>
  using Term = Component<V>;

  double order;

  template <class V>
  DIMWISE_INLINE static Component<V> term(const V& x) {
    return abs(x);
  }
  DIMWISE_INLINE double last() const { return order > 0 ? 0 : kInfinity; }
  template <class V>
  DIMWISE_INLINE V ahead(const V& a, const V& b) const {
    return order > 0 ? max(a, b) : min(a, b);
  }

  // Returns order * log(x / lead). The ratio may be out of range, so the mantissas are divided and
  // the exponents subtracted.
  template <class V>
  DIMWISE_INLINE V gap(const V& x, const V& lead) const {
    const Unbounded<V> above = Unbounded<V>::of(x), below = Unbounded<V>::of(lead);
    const V ratio = above.mantissa / below.mantissa;
    const Unbounded<V> rest = Unbounded<V>::of(ratio);
    const V octaves = above.exponent - below.exponent + rest.exponent;
    V log = mul_add(octaves, V(kLn2High + kLn2Low), log1p(rest.mantissa - 1));
    log = select(is_zero(ratio), V(-kInfinity), select(ratio == V(kInfinity), ratio, log));
    return log * order;
  }
};

template <class T>
struct PowerNorm : ExpSum<T, Powers> {
  using Outputs = Types<double>;
  using Statistics = Outputs;

  template <int, class V, class S>
  DIMWISE_INLINE Component<V> finish(const S& state) const {
    using Real = Component<V>;
    // The norm is lead * exp(excess / order). The exponential is applied in two halves, since it
    // may overflow although its product with a tiny lead does not.
    const Real half = exp<true>(min(Real(709), this->excess(state) * 0.5 / this->measure.order));
    return state.lead * half * half;
  }
};

// The powers of a float32 up to this order stay within the range of float64.
inline constexpr int kMostWholeOrder = 6;

DIMWISE_INLINE bool is_small_and_whole(double order) {
  return 2 < order && order <= kMostWholeOrder && order == int(order);
}

// Returns x^order, for an order from 1 to 4.
template <class V>
DIMWISE_INLINE V small_power(const V& x, int order) {
  const V low = order & 1 ? x : x * x;
  return order > 2 ? low * (x * x) : low;
}

struct WholeOrderNorm : Norm<float, 1> {
  int order;

  template <class S, class Block>
  DIMWISE_INLINE void add_block(S& state, const Block& block) const {
    state.add_block(
        block.map([more = order - 2](const auto& x) { return x * x * small_power(x, more); }));
  }
  template <int, class V>
  DIMWISE_INLINE V finish(const State<V>& state) const {
    const V sum = state.inner.sum.value();
    const V root = exp<true>(Powers{1. / order}.gap(sum, V(1)));
    return select(is_finite(sum), zero_if(is_zero(sum), root), sum);
  }
};

}  // namespace dimwise::DIMWISE_TARGET
