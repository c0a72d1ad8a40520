// The second moments of a varying ewm. sums.h describes the members.
#pragma once

#include "ops/varying_ewm/sums.h"
#include "stats/standardiser.h"

namespace dimwise::DIMWISE_TARGET::varying {

// The sums behind var and std of one series, and cov, corr and slope of two. They follow West
// (1979), with one change. The mean is held as its `lag` behind the last value, and is moved by the
// differences of successive values. So an offset in the values costs no digits.
//
// Those differences are multiplied by a power of two, `scale`, that keeps their squares from 1 to
// 2^400. That leaves room below for the smallest weights.
template <class V, int N>
struct CentralSums {
  static constexpr int kInputs = N, kSums = 3 * N - 1;
  static constexpr bool kIsCentral = true, kRounds = true;

  V spoiled;  // NaN while an infinity is covered, and otherwise 0. The sums leave it out.
  V pairs;    // the sum of w_i w_j over i != j
  V last[N], scale[N], lag[N];
  V distances[N];         // the weighted sum of the distances of `last` from the values
  V products[2 * N - 1];  // Element k + j is the sum for series k and j, about their means.

  DIMWISE_INLINE static CentralSums empty() {
    CentralSums sums;
    sums.spoiled = sums.pairs = V(0);
    for_series([&](int k) {
      sums.last[k] = sums.lag[k] = sums.distances[k] = V(0);
      sums.scale[k] = V(VaryingEwmOptions::kFirstScale);
    });
    for_products([&](int k, int j) { sums.products[k + j] = V(0); });
    return sums;
  }
  DIMWISE_INLINE MaskOf<V> is_ordinary() const { return is_zero(spoiled); }

  DIMWISE_INLINE void add(const VaryingEwmOptions& options, const Reweighing<V>& step,
                          const V (&x)[N], V (&lost)[kSums]) {
    V infinities = x[0] - x[0], change[N];
    if constexpr (N == 2) infinities = infinities + (x[1] - x[1]);
    spoiled = keep_if(step.factor > V(0), spoiled) + keep_if(step.takes, infinities);
    const MaskOf<V> moves = step.takes & is_zero(infinities);
    for_series([&](int k) {
      const V next = select(moves, x[k], last[k]);
      last[k] = select(step.is_first, next, last[k]);
      change[k] = move_last(k, next, lost);
    });
    take(options.expands, step, change, nullptr, lost);
  }

  struct Run {
    DIMWISE_INLINE Run(const VaryingEwmOptions& /*options*/, const CentralSums& /*sums*/) {}
    DIMWISE_INLINE void add(CentralSums& sums, const Reweighing<V>& step, const V (&x)[N]) {
      V change[N], unused[kSums]{};
      for_series([&](int k) { change[k] = sums.move_last(k, x[k], unused); });
      sums.take(false, step, change, nullptr, unused);
    }
  };

  DIMWISE_INLINE void append(const VaryingEwmOptions& options, const Reweighing<V>& stretch,
                             CentralSums later, V (&lost)[kSums]) {
    if (all(is_zero(stretch.factor))) return void(*this = later);
    V change[N], unused[kSums]{};
    for_series([&](int k) {
      const V magnitude = max(max(magnitude_of(k), later.magnitude_of(k)),
                              exponent_of(abs(later.last[k] - last[k])));
      const MaskOf<V> varies = (later.last[k] != last[k]) | (magnitude > V(-1023)) |
                               (products[2 * k] + later.products[2 * k] > V(0));
      rescale(k, varies, magnitude, lost), later.rescale(k, varies, magnitude, unused);
      change[k] = scaled_difference(k, later.last[k], last[k]), last[k] = later.last[k];
    });
    spoiled = spoiled + later.spoiled;
    take(options.expands, stretch, change, &later, lost);
  }

  DIMWISE_INLINE V value(const VaryingEwmOptions& options, const Weights<V>& weights) const {
    if constexpr (N == 2) {
      if (options.statistic == Statistic::Corr)
        return clamp(products[1] / both_deviations(), V(-1), V(1)) + spoiled;
      const V x = exponent_of(scale[0]), y = exponent_of(scale[1]);
      if (options.statistic == Statistic::Slope)
        return times_power_of_two(products[1] / products[2], y - x) + spoiled;
      return times_power_of_two(products[1] * gain(options, weights.total), -x - y) + spoiled;
    } else {
      const V variance = products[0] * gain(options, weights.total) + spoiled;
      return (options.statistic == Statistic::Std ? sqrt(variance) : variance * unit(0)) * unit(0);
    }
  }

  DIMWISE_INLINE V z_score(const VaryingEwmOptions& options, const Weights<V>& weights,
                           const V& x) const {
    const V variance = products[0] * gain(options, weights.total) + spoiled;
    return (scaled_difference(0, x, last[0]) + lag[0]) *
           standardising_gain(variance, options.eps, scale[0]);
  }

  // The gradient by series k at scaled distances z is slope[k] + sum_j curvature[k][j] z_j. So the
  // slope has the size of the gradient, and the curvature is within the range of z of that.
  struct Influence {
    V constant, slope[N], curvature[N][N];
    V of_pairs;  // the derivative by `pairs`

    DIMWISE_INLINE static Influence none() {
      Influence influence;
      for_words(influence, influence, [](V& word, const V& /*same*/) { word = V(0); });
      return influence;
    }

    DIMWISE_INLINE V add_result(const VaryingEwmOptions& options, const CentralSums& sums,
                                const Weights<V>& weights, const V& share, const V& grad) {
      const Statistic statistic = options.statistic;
      const V &total = weights.total, gain = sums.gain(options, total);
      V own[N][N], by_gain(0);  // by_gain is the result's derivative by the log of the gain.
      if constexpr (N == 1) {
        const V variance = sums.products[0] * gain, unit = sums.unit(0);
        if (statistic == Statistic::Std) {
          const V root = sqrt(variance);
          own[0][0] = gain / root, by_gain = root * unit * V(0.5);
        } else {
          own[0][0] = V(2) * gain * unit, by_gain = variance * unit * unit;
        }
      } else {
        const V result = sums.value(options, weights);
        own[0][0] = own[1][1] = V(0);
        if (statistic == Statistic::Cov) {
          own[0][1] = gain * sums.unit(1), own[1][0] = gain * sums.unit(0), by_gain = result;
        } else if (statistic == Statistic::Corr) {
          const V inverse = V(1) / sums.both_deviations();
          for_series([&](int k) {
            own[k][k] = -result / sums.products[2 * k] * sums.scale[k];
            own[k][1 - k] = inverse * sums.scale[k];
          });
        } else {
          own[0][1] = sums.scale[1] / sums.products[2], own[1][1] = V(-2) * result * own[0][1];
          own[1][0] = times_power_of_two(own[0][1],
                                         exponent_of(sums.scale[1]) - exponent_of(sums.scale[0]));
        }
      }
      // An undefined result has no gradient. Nor has a constant's root or ratio, or one whose
      // spread has decayed so far on a constant run that the gradient would overflow.
      MaskOf<V> counts = (grad != V(0)) & sums.is_ordinary();
      for_all([&](int k, int j) { counts = counts & (abs(own[k][j]) < V(0x1p1000)); });
      for_all([&](int k, int j) {
        curvature[k][j] = curvature[k][j] + keep_if(counts, grad * own[k][j]);
      });
      if (statistic != Statistic::Corr && statistic != Statistic::Slope) {
        // The gain is W / ((1 - c) W^2 + c pairs).
        const V term = grad * by_gain * share, c(options.correction);
        constant =
            constant + keep_if(counts, term * mul_add(V(2) * (c - V(1)) * total, gain, V(1)));
        of_pairs = of_pairs - keep_if(counts, term * c * gain);
      }
      return V(0);
    }

    DIMWISE_INLINE V gradient(int k, const CentralSums& sums, const CentralSums& /*before*/) const {
      return slope[k] + bend(k, sums.lag);
    }
    DIMWISE_INLINE V at(const CentralSums& sums, const V& /*x*/, const V& earlier) const {
      return mul_add(of_pairs, earlier + earlier, at_distance(sums, sums.lag));
    }
    DIMWISE_INLINE void move_back(const CentralSums& after, const CentralSums& before) {
      V shift[N], ratio[N];
      for_series([&](int k) {
        ratio[k] = clamp(after.scale[k] * before.unit(k), V(0x1p-1022), V(0x1p1000));
        const V change = after.scaled_difference(k, before.last[k], after.last[k]);
        shift[k] = finite_or_zero(change + after.lag[k] - before.lag[k] * ratio[k]);
      });
      // A series that had no spread may have had any scale, which could overflow the curvature.
      for_series([&](int k) {
        ratio[k] = select(before.products[2 * k] > V(0), ratio[k], min(ratio[k], V(0x1p16)));
      });
      constant = at_distance(after, shift);
      for_series([&](int k) { slope[k] = slope[k] + bend(k, shift); });
      for_all([&](int k, int j) { curvature[k][j] = curvature[k][j] * ratio[j]; });
    }
    DIMWISE_INLINE V on(const CentralSums& sums, const V& weight, const V& factor,
                        const V& own) const {
      V total =
          mul_add(V(2) * of_pairs, mul_add(factor, sums.pairs, own * weight), constant * weight);
      for_all([&](int k, int j) {
        V first = sums.products[k + j], second = V(0.5) * sums.unit(k);
        if constexpr (N == 2) {  // The curvature of a ratio of tiny values is huge.
          const MaskOf<V> is_large = abs(curvature[k][j]) > V(1);
          const V product = first;
          first = select(is_large, second, product), second = select(is_large, product, second);
        }
        total = mul_add(curvature[k][j] * first, second, total);
      });
      return total;
    }
    DIMWISE_INLINE void decay(const V& factor, const V& own) {
      constant = mul_add(own + own, of_pairs, constant), of_pairs = of_pairs * factor;
      for_words(*this, *this, [&](V& word, const V& /*same*/) { word = word * factor; });
    }
    DIMWISE_INLINE void add(const Influence& other) {
      for_words(*this, other, [](V& word, const V& more) { word = word + more; });
    }

   private:
    template <class F>
    DIMWISE_INLINE static void for_words(Influence& a, const Influence& b, const F& f) {
      f(a.constant, b.constant), f(a.of_pairs, b.of_pairs);
      for_series([&](int k) { f(a.slope[k], b.slope[k]); });
      for_all([&](int k, int j) { f(a.curvature[k][j], b.curvature[k][j]); });
    }
    DIMWISE_INLINE V bend(int k, const V (&z)[N]) const {
      const V first = curvature[k][0] * z[0];
      return N == 1 ? first : mul_add(curvature[k][N - 1], z[N - 1], first);
    }
    DIMWISE_INLINE V at_distance(const CentralSums& sums, const V (&z)[N]) const {
      V total = constant;
      for_series([&](int k) {
        total = mul_add(mul_add(V(0.5), bend(k, z), slope[k]) * sums.unit(k), z[k], total);
      });
      return total;
    }
  };

 private:
  template <class F>
  DIMWISE_INLINE static void for_series(const F& f) {
    f(0);
    if constexpr (N == 2) f(1);
  }
  template <class F>
  DIMWISE_INLINE static void for_products(const F& f) {
    f(0, 0);
    if constexpr (N == 2) f(0, 1), f(1, 1);
  }
  template <class F>
  DIMWISE_INLINE static void for_all(const F& f) {
    for_products(f);
    if constexpr (N == 2) f(1, 0);
  }

  DIMWISE_INLINE V unit(int k) const { return invert_power_of_two(scale[k]); }
  DIMWISE_INLINE V scaled_difference(int k, const V& a, const V& b) const {
    return select(is_finite(a - b), (a - b) * scale[k], a * scale[k] - b * scale[k]);
  }
  // 1 over the degrees of freedom, or NaN if there are none.
  DIMWISE_INLINE V gain(const VaryingEwmOptions& options, const V& total) const {
    const V c(options.correction);
    const V divisor =
        options.expands ? total * (total - c) : mul_add(total * total, V(1) - c, pairs * c);
    return total / select(divisor > V(0), divisor, V(kNan));
  }
  // The square of a rounded root could keep the correlation of equal series from 1.
  DIMWISE_INLINE V both_deviations() const {
    const V &a = products[0], &b = products[2 * N - 2];
    return select(a == b, a, sqrt(a) * sqrt(b));
  }

  // Returns the scaled change, after choosing another scale if that would be out of range.
  DIMWISE_INLINE V move_last(int k, const V& next, V (&lost)[kSums]) {
    const V plain = next - last[k];
    V change = plain * scale[k];
    const V deviation = change + lag[k], size = max(deviation * deviation, products[2 * k]);
    const MaskOf<V> is_out_of_range =
        (size > V(0x1p400)) | ((size < V(1)) & (abs(plain) + products[2 * k] > V(0)));
    if (any(is_out_of_range)) [[unlikely]] {
      rescale(k, is_out_of_range, max(magnitude_of(k), exponent_of(abs(plain))), lost);
      change = scaled_difference(k, next, last[k]);
    }
    last[k] = next;
    return change;
  }

  // Takes in a value, or the values that `later` covers, once `last` has moved by `change`.
  DIMWISE_INLINE void take(bool compensates, const Reweighing<V>& step, const V (&change)[N],
                           const CentralSums* later, V (&lost)[kSums]) {
    const auto accumulate = [&](V& sum, V& its_loss, const V& term) {
      compensates ? add_exactly(sum, its_loss, term) : void(sum = mul_add(step.factor, sum, term));
    };
    V deviation[N];
    for_series([&](int k) {
      const V moved = step.earlier * change[k];
      deviation[k] = change[k] + (later ? lag[k] - later->lag[k] : lag[k]);
      accumulate(distances[k], lost[k], later ? moved + later->distances[k] : moved);
      lag[k] = distances[k] * step.share;
    });
    const V both = step.own * step.earlier, weight = both * step.share;
    for_products([&](int k, int j) {
      const V term = weight * deviation[k] * deviation[j];
      accumulate(products[k + j], lost[N + k + j], later ? term + later->products[k + j] : term);
    });
    pairs =
        mul_add(step.factor * step.factor, pairs, later ? both + both + later->pairs : both + both);
  }

  // The binary exponent of the spread of series k, before scaling.
  DIMWISE_INLINE V magnitude_of(int k) const {
    const V size = max(sqrt(products[2 * k]), abs(lag[k]));
    return select(size > V(0), exponent_of(size) - exponent_of(scale[k]), V(-2000));
  }
  // Chooses the scale that brings this exponent to 100, or to 8 for a huge spread, whose ratios
  // have tiny gradients. Where even the largest scale leaves the sums near underflow, they are far
  // below any result, and are dropped.
  DIMWISE_INLINE void rescale(int k, const MaskOf<V>& where, const V& magnitude, V (&lost)[kSums]) {
    const V before = exponent_of(scale[k]);
    const V after = select(
        where, clamp(select(magnitude > V(700), V(8), V(100)) - magnitude, V(-1022), V(1022)),
        before);
    const MaskOf<V> is_spent = where & (before == V(1022)) & (products[2 * k] < V(0x1p-900));
    const auto apply = [&](V& x) { x = zero_if(is_spent, times_power_of_two(x, after - before)); };
    scale[k] = power_of_two(after);
    apply(lag[k]), apply(distances[k]), apply(lost[k]);
    for (int j = 0; j < N; ++j) apply(products[k + j]), apply(lost[N + k + j]);
    apply(products[2 * k]), apply(lost[N + 2 * k]);
  }
};

template <class V>
using VarianceSums = CentralSums<V, 1>;
template <class V>
using CovarianceSums = CentralSums<V, 2>;

}  // namespace dimwise::DIMWISE_TARGET::varying
