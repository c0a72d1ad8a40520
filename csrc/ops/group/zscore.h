// The z-scores of a group, which whole slices share. Both passes are a reduction, which gives a few
// parameters, and then a map over the elements. With D = sqrt(variance + eps),
//
//   gradient_i = (grad_i - mean of grad - z_i sum_j z_j grad_j / (n - correction)) / D
#pragma once

#include "ops/group/gradient.h"

namespace dimwise::DIMWISE_TARGET {

// Its parameters are the members of a Standardiser. Narrow elements need no scale.
template <class T, int Parameters = is_double_precision<T> ? 4 : 3>
struct ZScoreMap : MapOf<T, Parameters> {
  static constexpr int kInputs = 1;

  double filler;

  template <class V>
  DIMWISE_INLINE V apply(const V (&p)[Parameters], const V& x) const {
    const Standardiser<V> standardise{p[0], p[1], p[2],
                                      is_double_precision<T> ? p[Parameters - 1] : V(1)};
    return select(standardise.gain == V(kGainOfTooFew), V(filler), standardise(x));
  }
};

// Reads the input and the gradient of the results. Its layers are the parameters of
// ZScoreGradientMap. `factor` is that of z_i in the formula, and `offset` is the mean of grad with
// the term that the rounding of the centre leaves.
template <class T>
struct ZScoreTotals {
  using Pairs = SummaryAccumulator<MomentsOf<CompensatedFor<T>, 2, 2>, T, false>;
  using Inputs = Types<T, T>;
  using Outputs = Types<double>;
  using Statistics = Types<double, double, double, double, double>;
  using Lane = double;
  static constexpr bool kOrdered = false, kIsLengthy = true;
  template <class V>
  using State = typename Pairs::template State<V>;

  StatisticSpec spec;

  template <class V>
  DIMWISE_INLINE State<V> empty() const {
    return State<V>::empty();
  }
  // A grad of NaN must spoil the sums, as an infinity does. Only a missing x skips the pair.
  template <class V>
  DIMWISE_INLINE void add(State<V>& state, const V& x, const V& grad) const {
    Pairs{spec}.add(state, x, select(is_nan(grad), V(kInfinity), grad));
  }
  template <class Any>
  DIMWISE_INLINE void merge(Any& state, const Any& later) const {
    state.merge(later);
  }

  DIMWISE_INLINE int layers() const { return kZScoreGradientParameters; }
  template <class V>
  DIMWISE_INLINE V result(const State<V>& state, int layer, const V& /*given*/) const {
    const auto [centre, residual, gain, scale] = state.standardiser(spec);
    if (layer == 2) return keep_if(state.weight > V(max(spec.correction, 0.)), gain);
    if (layer == 0 || layer == 3) return layer == 0 ? centre : scale;
    const V factor = state.covariance_times(spec, gain);
    return layer == 4 ? factor : state.mean(1) - residual * gain * factor;
  }
  template <int K, class V>
  DIMWISE_INLINE V finish(const State<V>& state) const {
    return result(state, K, V(1));
  }
};

// A result that is not defined passes on no gradient, not even the NaN that a loss may send it.
template <class T>
struct ZScoreGradientMap : GradientMap<T, kZScoreGradientParameters, 2> {
  template <class V>
  DIMWISE_INLINE V apply(const V (&p)[kZScoreGradientParameters], const V& x,
                         const V& grad = V(0)) const {
    const auto& [centre, offset, gain, scale, factor] = p;
    return keep_if(MaskOf<V>(is_number(x) & (gain > V(0))),
                   ((grad - offset) - (x * scale - centre) * gain * factor) * gain * scale);
  }
};

}  // namespace dimwise::DIMWISE_TARGET
