// The accumulator that reduces elements to their sum or mean. The elements may have weights, and
// NaN may be skipped.
#pragma once

#include "core/accumulator.h"
#include "simd/unbounded.h"

namespace dimwise::DIMWISE_TARGET {

template <class T, Weights W = Weights::Equal>
struct Sum {
  using Inputs = InputsWith<T, W>;
  using Lane = ComputeType<T>;
  // The first output is the result. The second is the sum of the weights, and the third is the
  // result unrounded. A mean saves those two for its derivative.
  using Outputs = std::conditional_t<
      W == Weights::Equal || std::is_integral_v<T>, Types<T>,
      std::conditional_t<are_given<W>, Types<T, double, Lane>, Types<T, double>>>;
  static constexpr bool kOrdered = false, kIsCommon = true;

  template <class V>
  using Terms = std::conditional_t<is_double_precision<T>, UnboundedSum<V>, PlainSum<V>>;
  template <class V>
  struct Plain {
    Terms<V> terms;
  };
  template <class V>
  struct WithWeight {
    Terms<V> terms;
    SumOf<T, Component<V>> weight;
  };
  template <class V>
  using State = std::conditional_t<W == Weights::Equal, Plain<V>, WithWeight<V>>;

  double length = 0;
  bool averages = false;
  double per_term = averages ? 1 / length : 1;

  template <class V>
  DIMWISE_INLINE State<V> empty() const {
    return {};
  }

  template <class V>
  DIMWISE_INLINE void add(Plain<V>& state, const V& x) const {
    state.terms.add(x);
  }

  template <class S, class Block>
  DIMWISE_INLINE void add_block(S& state, const Block& block) const {
    if constexpr (W != Weights::Equal) {
      if (averages) return add_terms<true>(state, block);
    }
    if constexpr (!are_given<W> && is_one_of<T, Half, BFloat16>) {
      if (add_narrow(state, block)) return;
    }
    add_terms<false>(state, block);
  }

  template <class S>
  DIMWISE_INLINE void merge(S& state, const S& other) const {
    state.terms.add(other.terms);
    if constexpr (W != Weights::Equal) state.weight.add(other.weight);
  }

  template <int K, class V>
    requires(K == 1)
  DIMWISE_INLINE Component<V> finish(const State<V>& state) const {
    return state.weight.value();
  }

  template <int K, class V>
    requires(K != 1)
  DIMWISE_INLINE V finish(const State<V>& state) const {
    using Real = Component<V>;
    if constexpr (std::is_integral_v<T>) {
      return state.terms.value();
    } else {
      Real count(length);
      if constexpr (W != Weights::Equal) count = state.weight.value();
      if constexpr (is_double_precision<T>) {
        if (!averages) return state.terms.bounded().value();
        return state.terms.ordinary.value() / count +
               zero_if(is_zero(state.terms.huge.high),
                       state.terms.huge.value() / count * Real(kHugeUnit));
      } else if constexpr (sums_runs_in_float<T> && W == Weights::Equal) {
        // Multiplying by 1 / length adds a float64 rounding, which the narrow result hides.
        return state.terms.value() * per_term;
      } else {
        return averages ? state.terms.value() / count : state.terms.value();
      }
    }
  }

 private:
  // Sums a block of 16-bit terms in float32, which has digits to spare for them and twice as many
  // lanes. Returns false, having added nothing, if the sum is not finite, as bfloat16 terms can
  // make it.
  template <class S, class Block>
  DIMWISE_INLINE static bool add_narrow([[maybe_unused]] S& state,
                                        [[maybe_unused]] const Block& block) {
    using Narrow = decltype(block.narrow(0, 0));
    [[maybe_unused]] const auto counted = [](const auto& x) {
      return W == Weights::NotNan ? zero_if(is_nan(x), x) : x;
    };
    if constexpr (kOnGpu) {
      NarrowSum sum;
      block.for_eights([&](int chain, int i) { sum.chains[chain] += counted(block.narrow(i, i)); },
                       [&] { sum.flush(); });
      if (!is_finite(sum.total)) return false;
      state.terms.add(sum.total);
      return true;
    } else if constexpr (!std::is_same_v<Narrow, float>) {
      Narrow sum[] = {Narrow(0), Narrow(0)};
      int i = 0;
      for (; i + 4 <= block.length; i += 4) {
        block.prefetch();
        sum[0] = sum[0] + counted(block.narrow(i, i + 1));
        sum[1] = sum[1] + counted(block.narrow(i + 2, i + 3));
      }
      const Narrow both = sum[0] + sum[1];
      auto total = widened(both, 0) + widened(both, 1);
      for (; i < block.length; ++i) total = total + counted(block(i));
      if (!all(is_finite(total))) return false;
      state.terms.add(total);
      return true;
    }
    return false;
  }

  // A weight of 0 has to hide only a value that is not finite, which shows as NaN in the plain sum
  // of products. Those products are exact, so this sum has the bits of the masked one.
  template <class V, class Block>
  DIMWISE_INLINE static bool try_unmasked([[maybe_unused]] V& sum,
                                          [[maybe_unused]] const Block& block,
                                          [[maybe_unused]] int first, [[maybe_unused]] int end) {
    if constexpr (!kOnGpu && W == Weights::Given && is_one_of<T, Half, BFloat16, float>) {
      sum = block.fold(
          first, end, V{}, [&](int i) { return block(i) * block.weight(i); },
          [](const V& a, const V& b) { return a + b; });
      return !any(is_nan(sum));
    }
    return false;
  }

  template <bool SumsWeights, class S, class Block>
  DIMWISE_INLINE static void add_terms(S& state, const Block& given) {
    using V = decltype(given(0));
    using Real = Component<V>;
    const auto block = masked_by_weight<W>(given);
    const auto term = [&](int i, const V& x) {
      if constexpr (are_given<W>) {
        return V(x * block.weight(i));
      } else {
        return x;
      }
    };
    block.template for_batches<T>([&](int first, int end) {
      V batch{};
      if constexpr (SumsWeights) {
        V sum[2]{};
        // Without given weights this only counts a block's elements, which float32 does exactly.
        using Mass = std::conditional_t<kOnGpu && W == Weights::NotNan, float, Real>;
        Mass mass[2]{};
        block.for_range(first, end, [&](int chain, int i) {
          sum[chain] = add_by_fma(sum[chain], term(i, block(i)));
          mass[chain] = mass[chain] + Mass(block.weight(i));
        });
        state.weight.add(mass[0] + mass[1]);
        batch = sum[0] + sum[1];
      } else if (!try_unmasked(batch, given, first, end)) {
        batch = block.fold(
            first, end, V{}, [&](int i) { return term(i, block(i)); },
            [](const V& a, const V& b) { return add_by_fma(a, b); });
      }
      if constexpr (is_double_precision<T>) {
        // A batch whose sum is huge or NaN may have overflowed, so it is summed again, scaled down.
        // See UnboundedSum.
        const auto is_huge = is_nan(batch) | (magnitude(batch) > Real(kHugeTerm));
        state.terms.ordinary.add(zero_if(is_huge, batch));
        if (!any(is_huge)) return;
        V scaled{};
        block.again().for_range(first, end, [&](int /*chain*/, int i) {
          scaled = scaled + term(i, block(i) * Real(1 / kHugeUnit));
        });
        state.terms.huge.add(keep_if(is_huge, scaled));
      } else {
        state.terms.add(batch);
      }
    });
  }
};

}  // namespace dimwise::DIMWISE_TARGET
