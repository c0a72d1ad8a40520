// The adjoints of the CPU's dense windows (see cpu/window/adjoint.h). Each turns a window's state
// and its result's gradient into a function that gives the gradient of the window's elements. A
// window that has a NaN passes nothing back. MomentState::slope() has the derivatives.
#pragma once

#include "ops/rolling/dense_cpu.h"

namespace dimwise::DIMWISE_TARGET {

template <class Terms>
struct BothWays {
  Terms of_suffix, of_prefix;
};

// A polynomial in an element's distance from the pivot, the lowest coefficient first.
template <class V, int Degree>
struct Polynomial {
  V coefficients[Degree + 1];

  DIMWISE_INLINE void add(const Polynomial& other) {
    DIMWISE_UNROLL
    for (int k = 0; k <= Degree; ++k) coefficients[k] = coefficients[k] + other.coefficients[k];
  }
  // Only windows that pass nothing back have a missing element, so a constant needs no mask.
  DIMWISE_INLINE V take([[maybe_unused]] const V& distance) const {
    V sum = coefficients[Degree];
    DIMWISE_UNROLL
    for (int k = Degree - 1; k >= 0; --k) sum = mul_add(sum, distance, coefficients[k]);
    if constexpr (Degree > 0) return keep_if(is_number(distance), sum);
    return sum;
  }
};

// The same for a pair, with a constant and a coefficient for each of the two distances.
template <class V>
struct Plane : Polynomial<V, 2> {
  DIMWISE_INLINE V take(const V& x, const V& y) const {
    const auto& [constant, of_x, of_y] = this->coefficients;
    return keep_if(is_number(x + y), mul_add(of_x, x, mul_add(of_y, y, constant)));
  }
};

// Makes a dense accumulator with distances into an adjoint.
template <class Base>
struct AdjointOfPowers : Base {
  Screen screen_of_grad;

  AdjointOfPowers(const StatisticSpec& spec, const WindowBounds& window) : Base(spec, window) {
    // A window with an infinity is NaN too, but unlike one with a NaN it has a gradient.
    this->screen.limit = min(this->screen.limit, kInfinity);
    // A smaller gradient's product with a slope could underflow. The engine notices an overflow.
    if (is_double_precision<ElementOf<Base>>) screen_of_grad = {false, 0x1p-500, kInfinity};
  }

 protected:
  template <class State>
  DIMWISE_INLINE static State joined(State suffix, const State& prefix) {
    suffix.join(prefix);
    return suffix;
  }
  template <class Terms, class Mask>
  DIMWISE_INLINE static BothWays<Terms> kept_if(const Mask& counts, Terms terms) {
    DIMWISE_UNROLL
    for (auto& each : terms.coefficients) each = keep_if(counts, each);
    return {terms, terms};
  }
};

template <class T>
struct VarianceAdjoint : AdjointOfPowers<VarianceOfWindow<T>> {
  using AdjointOfPowers<VarianceOfWindow<T>>::AdjointOfPowers;
  template <class V>
  using Terms = Polynomial<V, 1>;

  template <class V>
  DIMWISE_INLINE auto terms(const DistanceSums<V, 2>& suffix, const DistanceSums<V, 2>& prefix,
                            const V& grad) const {
    const DistanceSums<V, 2> all = this->joined(suffix, prefix);
    const V spread = all.spread(V(this->size));
    const bool is_root = this->statistic == Statistic::Std;
    const V slope =
        grad * (is_root ? refined_reciprocal_root(spread * V(this->divisor)) : V(2 * this->scale));
    return this->kept_if(spread > V(is_root ? 0 : -1),
                         Terms<V>{-slope * all.sums[0], slope * V(this->size)});
  }
};

template <class T>
struct CovarianceAdjoint : AdjointOfPowers<CovarianceOfWindow<T>> {
  using AdjointOfPowers<CovarianceOfWindow<T>>::AdjointOfPowers;
  template <class V>
  using Terms = Plane<V>;

  template <class V>
  DIMWISE_INLINE auto terms(const PairSums<V>& suffix, const PairSums<V>& prefix,
                            const V& grad) const {
    const PairSums<V> all = this->joined(suffix, prefix);
    const V n(this->size), both = all.co_spread(n), of_x = all.x.spread(n), of_y = all.y.spread(n);
    // The slopes of the two deviations, without their factor n, and what they divide by.
    V own(0), other = grad * V(this->scale), under(1);
    if (this->statistic == Statistic::Corr) {
      const V root = refined_reciprocal_root(under = of_x * of_y);
      other = grad * root, own = -other * (both * root) * (of_y * root);
    } else if (this->statistic == Statistic::Slope) {
      other = grad * refined_reciprocal(under = of_y);
    } else if (this->statistic == Statistic::SlopeOfOther) {
      const V share = refined_reciprocal(under = of_x);
      other = grad * share, own = other * (both * share) * V(-2);
    }
    const V constant = -mul_add(own, all.x.sums[0], other * all.y.sums[0]);
    return this->kept_if(mul_add(both, V(0), under) > V(0),
                         Terms<V>{{constant, own * n, other * n}});
  }
};

template <class T>
struct ShapeAdjoint : AdjointOfPowers<ShapeOfWindow<T>> {
  template <class V>
  using Terms = Polynomial<V, 3>;

  ShapeAdjoint(const StatisticSpec& spec, const WindowBounds& window)
      : AdjointOfPowers<ShapeOfWindow<T>>(spec, window) {
    // A window that is too short for the statistic passes nothing back.
    if (is_nan(spec.statistic == Statistic::Skew ? this->gain : this->offset)) this->gain = 0;
  }

  template <class V>
  DIMWISE_INLINE auto terms(const DistanceSums<V, 4>& suffix, const DistanceSums<V, 4>& prefix,
                            const V& grad) const {
    const DistanceSums<V, 4> all = this->joined(suffix, prefix);
    const V share(this->share), mean = all.sums[0] * share;
    const V squares = all.template central<2>(mean), cubes = all.template central<3>(mean);
    const V root = refined_reciprocal_root(squares), unit = root * root;
    Terms<V> terms;
    V* const a = terms.coefficients;
    if (this->statistic == Statistic::Skew) {
      a[3] = V(0), a[2] = grad * V(3 * this->gain) * (unit * root);
      a[1] = -a[2] * (cubes * unit), a[0] = -a[2] * (squares * share);
    } else {
      a[3] = grad * V(4 * this->gain) * (unit * unit), a[2] = V(0);
      a[1] = -a[3] * (all.template central<4>(mean) * unit), a[0] = -a[3] * (cubes * share);
    }
    // Those are the coefficients about the mean. Repeated synthetic division moves them to the
    // pivot.
    DIMWISE_UNROLL
    for (int lowest = 0; lowest < 3; ++lowest) {
      DIMWISE_UNROLL
      for (int k = 2; k >= lowest; --k) a[k] = mul_add(-mean, a[k + 1], a[k]);
    }
    return this->kept_if(squares > V(0), terms);
  }
};

// The slope of a sum depends only on whether its window has a NaN, as the sum of magnitudes does.
template <class V>
struct SumOfMagnitudes : WindowSum<V> {
  DIMWISE_INLINE void add(const V& x) { WindowSum<V>::add(abs(x)); }
};

template <class T>
struct SumAdjoint : CompleteWindow<SumOfMagnitudes, T> {
  using CompleteWindow<SumOfMagnitudes, T>::CompleteWindow;
  template <class V>
  using Terms = Polynomial<V, 0>;

  Screen screen_of_grad;
  double slope = this->statistic == Statistic::Mean ? this->share : 1;

  template <class V>
  DIMWISE_INLINE BothWays<Terms<V>> terms(const SumOfMagnitudes<V>& suffix,
                                          const SumOfMagnitudes<V>& prefix, const V& grad) const {
    const V own = keep_if(is_number(suffix.sum + prefix.sum), grad * V(slope));
    return {{own}, {own}};
  }
};

// The largest of some values, and the latest value if that was larger than all before it.
template <class V>
struct RunningMaximum {
  V best = V(-kInfinity), record = V(kNan);
};

// An extreme's gradient waits until it meets the element that is that extreme. Going forwards over
// a suffix, that is the first equal one. Going back over a prefix, it is the one that set the
// record.
template <class V>
struct WaitingGradient {
  V wanted, sum;

  DIMWISE_INLINE void add(const WaitingGradient& other) { *this = {other.wanted, sum + other.sum}; }
  DIMWISE_INLINE V take(const V& x) {
    const V taken = keep_if(x == wanted, sum);
    sum = zero_if(x == wanted, sum);
    return taken;
  }
};

template <class T>
struct ExtremeAdjoint : CompleteWindow<RunningMaximum, T> {
  template <class V>
  using Terms = WaitingGradient<V>;

  Screen screen_of_grad;
  double sign;

  ExtremeAdjoint(const StatisticSpec& spec, const WindowBounds& window)
      : CompleteWindow<RunningMaximum, T>(spec, window), sign(sign_for(spec)) {}

  template <class V>
  DIMWISE_INLINE void add(RunningMaximum<V>& state, const V& x) const {
    const V value = x * V(sign);
    state = {max_or_nan(value, state.best), select(value > state.best, x, V(kNan))};
  }
  // Both comparisons are false beside a NaN, and a tie goes to the suffix, which comes first.
  template <class V>
  DIMWISE_INLINE BothWays<Terms<V>> terms(const RunningMaximum<V>& suffix,
                                          const RunningMaximum<V>& prefix, const V& grad) const {
    return {{suffix.best * V(sign), keep_if(suffix.best >= prefix.best, grad)},
            {prefix.record, keep_if(prefix.best > suffix.best, grad)}};
  }
};

// The adjoint of the results of summary S, or None.
template <class T>
None adjoint_for(const void* summary);
template <class T, class Policy>
SumAdjoint<T> adjoint_for(const Totals<Policy>* summary);
template <class T, class Policy>
VarianceAdjoint<T> adjoint_for(const MomentsOf<Policy, 2>* summary);
template <class T, class Policy>
ShapeAdjoint<T> adjoint_for(const MomentsOf<Policy, 4>* summary);
template <class T, class Policy>
CovarianceAdjoint<T> adjoint_for(const MomentsOf<Policy, 2, 2>* summary);
template <class T>
ExtremeAdjoint<T> adjoint_for(const Maximum* summary);

template <class S, class T>
using AdjointFor = decltype(adjoint_for<T>(static_cast<S*>(nullptr)));

}  // namespace dimwise::DIMWISE_TARGET
