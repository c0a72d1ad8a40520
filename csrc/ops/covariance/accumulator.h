// Accumulates pairs (x, y), and gives their covariance or correlation.
//
// Each variable has the moments of a variance (variance/moments.h), which choose its pivot and its
// scale. The products (x - pivot of x) (y - pivot of y) are summed beside them, and are adjusted
// whenever a pivot or a scale changes. So the products suffer no more cancellation than the squares
// do.
#pragma once

#include "core/accumulator.h"
#include "ops/variance/moments.h"

namespace dimwise::DIMWISE_TARGET {

template <class T, class V>
struct CoMoments {
  using Marginal = RealMoments<T, V, Weights::Equal>;

  Marginal x, y;
  SumOf<T, V> products;

  DIMWISE_INLINE static CoMoments empty() {
    return {Marginal::empty(), Marginal::empty(), SumOf<T, V>::of(V(0))};
  }

  // Returns the sum of (x - mean x) (y - mean y). With u and v the sums of the distances from the
  // pivots, that is products - u v / count. The last term makes it NaN if any element is not
  // finite.
  DIMWISE_INLINE V central_products() const {
    const V u = x.inner.distances, v = y.inner.distances;
    return (products.value() - u * (v / x.inner.count())) + ((u - u) + (v - v));
  }

  template <class Block>
  DIMWISE_INLINE void add_block(const Block& block) {
    const CoMoments before = *this;
    prepare(x, block.again());
    prepare(y, block.again().with(block.weight, block.weight));
    if (any(has_moved(before.x, x) | has_moved(before.y, y)))
      products = before.products_about(*this);

    const V x_scale = x.scale(), y_scale = y.scale();
    block.template for_batches<T>([&](int first, int end) {
      // Five independent sums keep the adders busy, so each needs only one chain.
      V u(0), v(0), uu(0), uv(0), vv(0);
      block.for_range(first, end, [&](int /*chain*/, int i) {
        const V a = block(i) * x_scale - x.inner.pivot;
        const V b = block.weight(i) * y_scale - y.inner.pivot;
        u = u + a, v = v + b;
        uu = mul_add(a, a, uu), uv = mul_add(a, b, uv), vv = mul_add(b, b, vv);
      });
      x.inner.add_sums(end - first, u, uu), y.inner.add_sums(end - first, v, vv);
      products.add(uv);
    });
  }

  DIMWISE_INLINE void merge(const CoMoments& other) {
    const CoMoments before = *this;
    x.merge(other.x), y.merge(other.y);
    products = before.products_about(*this);
    products.add(other.products_about(*this));
  }

 private:
  template <class Block>
  DIMWISE_INLINE static void prepare(Marginal& marginal, const Block& block) {
    marginal.rescale_for(block);
    marginal.inner.choose_pivot(
        block.map([scale = marginal.scale()](const V& x) { return x * scale; }));
  }

  DIMWISE_INLINE static auto has_moved(const Marginal& from, const Marginal& to) {
    return (from.inner.pivot != to.inner.pivot) | (from.scale() != to.scale());
  }

  // Returns the sum of products about the pivots of `to`, and in its scales. If the distances of n
  // pairs add up to u and v, and grow by s and t, the sum grows by s v + t u + n s t. That is
  // computed as (s (2 v + n t) + t (2 u + n s)) / 2. For x = y it then rounds as the squares do in
  // Moments::move_pivot(), so the products stay equal to the squares.
  DIMWISE_INLINE SumOf<T, V> products_about(const CoMoments& to) const {
    const V x_ratio = to.x.scale() / x.scale(), y_ratio = to.y.scale() / y.scale();
    const V x_shift = x.inner.pivot * x_ratio - to.x.inner.pivot;
    const V y_shift = y.inner.pivot * y_ratio - to.y.inner.pivot;
    const V count = x.inner.count(), u = x.inner.distances * x_ratio,
            v = y.inner.distances * y_ratio;
    SumOf<T, V> moved = products;
    moved.scale(x_ratio), moved.scale(y_ratio);
    moved.add(
        (x_shift * (v + mul_add(count, y_shift, v)) + y_shift * (u + mul_add(count, x_shift, u))) *
        V(0.5));
    return moved;
  }
};

// The second variable is the block's second input, which other accumulators use for weights.
// CovarianceCall lists the statistics.
template <class T>
struct Covariance {
  using Inputs = Types<T, T>;
  using Outputs = Types<double>;
  using Statistics = Types<double, double, double, double, double, double, double>;
  using Lane = double;
  static constexpr bool kOrdered = false;
  template <class V>
  using State = CoMoments<T, V>;

  bool correlates;
  double correction;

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
    requires(K > 0)
  DIMWISE_INLINE V finish(const State<V>& state) const {
    const auto& side = K <= 3 ? state.x : state.y;
    if constexpr (K % 3 == 0) {
      return sqrt(side.inner.central_squares() / side.inner.count()) / side.scale();
    } else {
      return (K % 3 == 1 ? side.inner.mean() : side.inner.residual()) / side.scale();
    }
  }

  template <int K, class V>
    requires(K == 0)
  DIMWISE_INLINE V finish(const State<V>& state) const {
    const V products = state.central_products();
    if (correlates) {
      // sqrt(xx) sqrt(xx) may round away from xx, and a variable's correlation with itself must be
      // 1.
      const V xx = state.x.inner.central_squares(), yy = state.y.inner.central_squares();
      const V spread = select(xx == yy, xx, sqrt(xx) * sqrt(yy));
      return select(is_zero(spread), V(kNan), clamp(products / spread, V(-1), V(1)));
    }
    const V scaled = products / max(state.x.inner.count() - V(correction), V(0));
    // The product of two equal units could leave the range, so they are applied one at a time.
    // Unequal units offset each other or include a 1, so they are multiplied first.
    const V x_unit = 1 / state.x.scale(), y_unit = 1 / state.y.scale();
    return select(x_unit == y_unit, scaled * x_unit * y_unit, scaled * (x_unit * y_unit));
  }
};

}  // namespace dimwise::DIMWISE_TARGET
