// The accumulator that reduces elements, with or without weights, to their variance or standard
// deviation and their mean. moments.h has its state, and this file turns that state into results.
#pragma once

#include "core/accumulator.h"
#include "ops/variance/call.h"
#include "ops/variance/moments.h"

#ifdef DIMWISE_GPU
#include "cuda/platform.h"
#endif

namespace dimwise::DIMWISE_TARGET {

// VarianceCall describes its Statistics, and the members `analytic` and `rounding`.
template <class T, Weights W = Weights::Equal>
struct Variance {
  using Inputs = InputsWith<T, W>;
  using Lane = ComputeType<T>;
  using Outputs = Types<double, Lane, Lane>;
  using Statistics = Types<double, Lane, Lane, double, double, double>;
  using SliceInput = Lane;  // a centre to take the place of the mean
  static constexpr bool kOrdered = false, kIsCommon = W == Weights::Equal;
  template <class V>
  using State = std::conditional_t<is_complex<T>, ComplexMoments<T, W>, RealMoments<T, V, W>>;

  double length, correction;
  bool take_root;
  bool analytic;
  double rounding;
  double per_freedom = 1 / freedom(length, correction);

  template <class V>
  DIMWISE_INLINE State<V> empty() const {
    return State<V>::empty();
  }
  template <class S, class Block>
  DIMWISE_INLINE void add_block(S& state, const Block& block) const {
    if constexpr (sums_runs_in_float<T> && W == Weights::Equal) {
      if (const auto sums = centred_sums<T>(block); sums.are_accurate)
        return state.inner.add(sums, block.length);
    }
#ifdef DIMWISE_GPU
    if constexpr (are_given<W>) {
      bool is_negative = false;
      block.for_each([&](int /*chain*/, int i) { is_negative |= real(block.weight(i)) < 0; });
      if (is_negative) fail("the weights of a variance cannot be negative");
    }
#endif
    const auto counted = masked_by_weight<W>(block);
    if constexpr (W == Weights::GivenNotNan && marks_negative_weights<W>) {
      // A skipped NaN gets a weight of 0, but a negative weight is kept so that it is still
      // detected.
      const auto weight = [&](int i) { return min(real(block.weight(i)), counted.weight(i)); };
      state.add_block(counted.with(counted.load, weight));
    } else {
      state.add_block(counted);
    }
  }
  template <class S>
  DIMWISE_INLINE void merge(S& state, const S& other) const {
    state.merge(other);
  }

  template <int K, class V>
  DIMWISE_INLINE auto finish(const State<V>& state) const {
    if constexpr (K >= VarianceCall::kCount) {
      const auto& moments = real_moments(state);
      const auto saved = moments.saved_weight_scale(), excess = moments.weight_scale() / saved;
      if constexpr (K == VarianceCall::kScale) return saved;
      if constexpr (K == VarianceCall::kCount) return moments.count() / excess;
      const auto freedom = divisor(moments) / excess;
      return zero_if(is_nan(freedom), freedom);
    } else if constexpr (K > 0) {
      return each_part<V>(state, [](const auto& part) {
        return (K == 1 ? part.inner.mean() : part.inner.residual()) / part.scale();
      });
    } else if constexpr (is_complex<T>) {
      return joined(spread<double>(state.re), spread<double>(state.im));
    } else {
      return spread<V>(state);
    }
  }

  template <int, class V>
  DIMWISE_INLINE Component<V> finish(const State<V>& state, const V& centre) const {
    if constexpr (is_complex<T>) {
      return joined(spread_about(state.re, centre.re), spread_about(state.im, centre.im));
    } else {
      return spread_about(state, centre);
    }
  }

  // Only aweights need the sum of the weights' products in pairs, which is the state's last member.
  DIMWISE_INLINE int unused_bytes() const {
    return are_given<W> && is_real<T> && !analytic ? sizeof(SumOf<T, double>) : 0;
  }

 private:
  template <class S>
  DIMWISE_INLINE static const auto& real_moments(const S& state) {
    if constexpr (is_complex<T>) {
      return state.re.inner;
    } else {
      return state.inner;
    }
  }

  template <class V, class F>
  DIMWISE_INLINE static V each_part(const State<V>& state, const F& f) {
    if constexpr (is_complex<T>) {
      return {f(state.re), f(state.im)};
    } else {
      return f(state);
    }
  }

  // Adds two variances, or gives the hypotenuse of two standard deviations without squaring the
  // larger.
  template <class V>
  DIMWISE_INLINE V joined(const V& a, const V& b) const {
    if (!take_root) return a + b;
    const V large = max(a, b), ratio = min(a, b) / large;
    return select(is_nan(ratio) | is_nan(a + b), a + b, large * sqrt(mul_add(ratio, ratio, V(1))));
  }

  // Returns the degrees of freedom, had - spent. If none are left, up to the rounding of the
  // weights, it returns 0 as torch's var does, or NaN as NumPy's nanvar does.
  template <class V>
  DIMWISE_INLINE V freedom(const V& had, const V& spent) const {
    constexpr bool kSkipsNan = W == Weights::NotNan || W == Weights::GivenNotNan;
    const V least = are_given<W> ? spent * (1 + rounding) : spent;
    return select(had <= least, V(kSkipsNan ? kNan : 0), had - spent);
  }

  // Returns the variance's divisor, multiplied by moments.weight_scale().
  template <class U, class V>
  DIMWISE_INLINE V divisor(const Moments<U, V, W>& moments) const {
    const V count = moments.count();
    if constexpr (are_given<W>) {
      // The divisor for aweights is count - correction sum w^2 / count. Since sum w^2 = count^2 - 2
      // pairs, that is 2 correction pairs / count - (correction - 1) count, which does not cancel
      // for a correction of 1.
      const V pairs = moments.weight.pairs.value();
      if (analytic) return freedom(pairs / count * (2 * correction), count * (correction - 1));
    }
    return freedom(count, moments.weight_scale() * correction);
  }

  template <class V>
  DIMWISE_INLINE V unscaled(const V& variance, const V& scale) const {
    const V unit = 1 / scale;
    return take_root ? sqrt(variance) * unit : variance * unit * unit;
  }

  template <class V>
  DIMWISE_INLINE V spread(const RealMoments<T, V, W>& part) const {
    const V squares = part.inner.central_squares();
    if constexpr (W == Weights::Equal && !is_double_precision<T>) {
      return unscaled(squares * per_freedom, part.scale());
    } else {
      return unscaled(squares / divisor(part.inner), part.scale());
    }
  }

  // Returns the spread about a given centre. The mean square distance from it is the uncorrected
  // variance plus (mean - centre)^2.
  template <class Part, class V>
  DIMWISE_INLINE V spread_about(const Part& part, const V& centre) const {
    const V count = part.inner.count(), bessel = count / divisor(part.inner);
    const V own = unscaled(part.inner.central_squares() / count, part.scale());
    const V off =
        abs((part.inner.mean() / part.scale() - centre) + part.inner.residual() / part.scale());
    const V about = select(off == V(kInfinity), off, joined(own, take_root ? off : off * off));
    return about * (take_root ? sqrt(bessel) : bessel);
  }
};

}  // namespace dimwise::DIMWISE_TARGET
