// The accumulator for means of float64 and complex128. The mean of equal values is exactly that
// value.
//
// A sum of copies of one number rounds, and so does each product by a weight, so the quotient can
// miss that number by a few ulps. Narrower types hide that error when the result is rounded. Here
// the least and the greatest value are kept beside the sum, but only until two values differ, which
// for most data takes two elements.
#pragma once

#include "ops/sum/accumulator.h"

namespace dimwise::DIMWISE_TARGET {

// Finds out whether some values are all the same. It ignores NaN.
template <class V>
struct ConstantCheck {
  V least, greatest;

  DIMWISE_INLINE static ConstantCheck empty() { return {V(kInfinity), V(-kInfinity)}; }

  template <class Block>
  DIMWISE_INLINE void add_block(const Block& block) {
    const auto of_element = [&](int i) {
      const V x = block(i);
      return ConstantCheck{x, x};
    };
    if (block.length == 0 || !any(is_undecided())) return;
    merge(of_element(0));
    if constexpr (!Block::kIsHeld) merge(of_element(block.length - 1));
    if (!any(is_undecided())) return;
    ConstantCheck chains[] = {empty(), empty()};
    block.for_each([&](int chain, int i) { chains[chain].merge(of_element(i)); });
    merge(chains[0]), merge(chains[1]);
  }
  DIMWISE_INLINE void merge(const ConstantCheck& other) {
    least = min(other.least, least), greatest = max(other.greatest, greatest);
  }

  // Returns the common value if all values are equal, and otherwise `mean`. A mean of NaN is kept,
  // since the check ignores NaN and the result must not.
  DIMWISE_INLINE V constant_or(const V& mean) const {
    return select(zero_if(is_nan(mean), (least == greatest) & (least != V(0))), least, mean);
  }

 private:
  // Whether all values so far are equal. A value of 0 ends the check too, since the mean of zeros
  // is exact anyway.
  DIMWISE_INLINE auto is_undecided() const { return (least >= greatest) & (least != V(0)); }
};

template <>
struct ConstantCheck<Complex128> {
  using Part = ConstantCheck<double>;
  Part re, im;

  DIMWISE_INLINE static ConstantCheck empty() { return {Part::empty(), Part::empty()}; }

  template <class Block>
  DIMWISE_INLINE void add_block(const Block& block) {
    re.add_block(block.map([](Complex128 z) { return z.re; }));
    im.add_block(block.map([](Complex128 z) { return z.im; }));
  }
  DIMWISE_INLINE void merge(const ConstantCheck& other) { re.merge(other.re), im.merge(other.im); }
  DIMWISE_INLINE Complex128 constant_or(Complex128 mean) const {
    return {re.constant_or(mean.re), im.constant_or(mean.im)};
  }
};

template <class T, Weights W>
struct Float64Mean {
  using Inputs = typename Sum<T, W>::Inputs;
  using Lane = typename Sum<T, W>::Lane;
  // The first three outputs are those of Sum. The fourth is the scale by which the weights in the
  // second were multiplied, which is 1 unless `scales_count`. See WeightScale.
  using Outputs =
      std::conditional_t<are_given<W>, Types<T, double, Lane, double>, typename Sum<T, W>::Outputs>;
  static constexpr bool kOrdered = false, kIsCommon = W == Weights::Equal;

  template <class V>
  struct State : WeightScale<std::conditional_t<are_given<W>, double, None>, Component<V>> {
    StateOf<Sum<T, W>, V> sum;
    ConstantCheck<V> check;
  };

  double length;
  bool scales_count;

  // The members are set one by one. Otherwise GCC clears the state with `rep stos`, which doubles a
  // short slice's time.
  template <class V>
  DIMWISE_INLINE State<V> empty() const {
    State<V> state;
    state.sum.terms = UnboundedSum<V>::of(constant<V>(0));
    if constexpr (W != Weights::Equal)
      state.sum.weight = decltype(state.sum.weight)::of(Component<V>(0));
    state.check = ConstantCheck<V>::empty();
    if constexpr (are_given<W>) state.peak = Component<V>(0);
    return state;
  }

  template <class V, class Block>
  DIMWISE_INLINE void add_block(State<V>& state, const Block& block) const {
    const auto values = block.again();
    if constexpr (are_given<W>) {
      const auto counted = masked_by_weight<W>(values);
      Component<V> peaks[] = {state.peak, state.peak};
      counted.for_each(
          [&](int chain, int i) { peaks[chain] = max(abs(counted.weight(i)), peaks[chain]); });
      raise_peak_weight<V>(state, max(peaks[0], peaks[1]));
      const Component<V> scale = state.scale();
      quotient().add_block(state.sum,
                           block.with(block.load, [&](int i) { return block.weight(i) * scale; }));
    } else {
      quotient().add_block(state.sum, block);
    }
    if constexpr (W == Weights::Equal) {
      state.check.add_block(values);
    } else {
      const auto counted = masked_by_weight<W>(values);
      const V absent = constant<V>(1) * Component<V>(kNan);  // in both parts of a complex number
      const auto value_or_nan = [&](int i) {
        return select(is_zero(counted.weight(i)), absent, values(i));
      };
      state.check.add_block(values.with(value_or_nan, None{}));
    }
  }

  template <class V>
  DIMWISE_INLINE void merge(State<V>& state, State<V> other) const {
    if constexpr (are_given<W>) {
      raise_peak_weight<V>(state, max(state.peak, other.peak));
      raise_peak_weight<V>(other, state.peak);
    }
    quotient().merge(state.sum, other.sum);
    state.check.merge(other.check);
  }

  template <int K, class V>
  DIMWISE_INLINE auto finish(const State<V>& state) const {
    [[maybe_unused]] const auto result = quotient().template finish<K % 2, V>(state.sum);
    if constexpr (K % 2 == 1 && are_given<W>) {
      const Component<V> saved = scales_count ? state.saved_scale() : Component<V>(1);
      return K == 1 ? result / (state.scale() / saved) : saved;
    } else if constexpr (K == 1) {
      return result;
    } else if constexpr (are_given<W>) {  // Weights that add up to 0 give no mean.
      return select(is_zero(state.sum.weight.value()), result, state.check.constant_or(result));
    } else {
      return state.check.constant_or(result);
    }
  }

 private:
  DIMWISE_INLINE Sum<T, W> quotient() const { return {length, true}; }

  template <class V>
  DIMWISE_INLINE static void raise_peak_weight(State<V>& state, const Component<V>& peak) {
    const Component<V> before = state.scale();
    state.peak = peak;
    if (!any(state.scale() != before)) return;
    const Component<V> ratio = state.scale() / before;
    state.sum.terms.ordinary.scale(ratio), state.sum.terms.huge.scale(ratio);
    state.sum.weight.scale(ratio);
  }
};

}  // namespace dimwise::DIMWISE_TARGET
