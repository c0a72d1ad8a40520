// The accumulators that reduce a slice to log(sum(exp(x))), with or without a mask, on top of
// exp_sum.h. For float32 and narrower elements the exponentials are in float32, and the running sum
// is in float64.
#pragma once

#include "stats/exp_sum.h"

namespace dimwise::DIMWISE_TARGET {

// Tells ExpSum that an element x adds exp(x) to the sum. exp_sum.h describes these four functions.
struct Exponents {
  template <class V>
  using Term = V;

  template <class V>
  DIMWISE_INLINE static V term(const V& x) {
    return x;
  }
  DIMWISE_INLINE double last() const { return -kInfinity; }
  template <class V>
  DIMWISE_INLINE V ahead(const V& a, const V& b) const {
    return max(a, b);
  }
  template <class V>
  DIMWISE_INLINE V gap(const V& x, const Component<V>& lead) const {
    if constexpr (is_complex<V>) {
      return gap_to_lead(x, lead);
    } else {
      return x - lead;
    }
  }
};

// A state stands for the sum exp(lead) (1 + rest), as exp_sum.h explains. The three outputs are the
// result, and its two parts: the lead, and the excess log1p(rest). The result is their rounded sum.
template <class T>
struct LogSumExp : ExpSum<T, Exponents> {
  using Base = ExpSum<T, Exponents>;
  using Outputs = Types<ComputeType<T>, double, ComputeType<T>>;
  static constexpr bool kIsCommon = sums_runs_in_float<T>;

  // Adds one element. The general way is to merge the state {x, 0}, which stands for exp(x) alone.
  template <class V>
  DIMWISE_INLINE void add(StateOf<Base, V>& state, const V& x) const {
    if constexpr (is_complex<T>) {
      // exp(x) is exp(re) (1 + rest) with rest = exp(i im) - 1. If re is -inf the element adds
      // nothing, unless its phase is not finite, which must make the sum NaN.
      const bool is_absent = x.re == -kInfinity && is_finite(x.im);
      if (!is_absent) this->merge(state, {x.re, {exp({0, x.im}) - constant<V>(1), {}}});
    } else {
      // The lead stays unless x is more than 1 above it, and exp(x - lead) then simply joins the
      // rest. A NaN fails the comparison, so merge() also deals with NaN and with equal infinities.
      const V ahead = x - state.lead;
      const auto stays = ahead <= V(1);
      if constexpr (is_double_precision<T>) {
        all(stays) ? state.rest.add(exp<true>(ahead)) : this->merge(state, {x, {}});
      } else {
        // A lane whose lead stays takes the float32 exponential even if another lane needs merge(),
        // so that its rounding does not depend on its neighbours.
        const V sum =
            plus_narrow(state.rest.high, scaled_exp_f32(narrowed(x), narrowed(state.lead)), 0);
        if (!all(stays)) this->merge(state, {x, {}});
        state.rest.high = select(stays, sum, state.rest.high);
      }
    }
  }

  template <class S, class Block>
  DIMWISE_INLINE void add_block(S& state, const Block& block) const {
    if constexpr (is_double_precision<T>) {
      Base::add_block(state, block);
    } else if constexpr (sums_runs_in_float<T>) {
      add_in_eights(state, block);
    } else {
      add_narrow(state, block);
    }
  }

  template <int K, class V>
  DIMWISE_INLINE auto finish(const StateOf<Base, V>& state) const {
    if constexpr (K == 0) {
      return from_real<V>(state.lead) + this->excess(state);
    } else if constexpr (K == 1) {
      return state.lead;
    } else {
      return this->excess(state);
    }
  }

 protected:
  // Returns `sum` plus a float32 term from scaled_exp_f32(), with that function's scale taken out.
  // `terms` may hold two steps, of which `step` picks one.
  template <class V, class Narrow>
  DIMWISE_INLINE static V plus_narrow(const V& sum, const Narrow& terms, int step) {
    return mul_add(widened(terms, step), V(1 / kExpScaleF32), sum);
  }

 private:
  // The next two functions make two passes over a block. The first finds its largest element, which
  // may become the lead. The second sums exp(x - lead). Elements that equal the lead are counted in
  // `ties` instead, since each adds exactly 1. If the lead came from this block, the state includes
  // one of them already, and `counted` is the 1 to take off. Subtracting it from the count is
  // exact, whereas subtracting it from the sum would lose the small terms.

  // add_block() for a GPU thread, which sums up to eight terms at a time in float32.
  template <class S, class Block>
  DIMWISE_INLINE void add_in_eights(S& state, const Block& block) const {
    const auto element = [&](int i) { return block.narrow(i, i); };
    const float top = block.fold(0, block.length, narrowed(state.lead), element,
                                 [](float a, float b) { return ::fmaxf(a, b); });
    const double counted = this->update_lead(state, double(top));

    const float lead = narrowed(state.lead);
    NarrowSum rest;
    float ties = 0;
    block.for_eights(
        [&](int chain, int i) {
          const float x = element(i);
          const float term = sizeof(T) == 2 ? approx_scaled_exp(x, lead) : scaled_exp_f32(x, lead);
          x == lead ? ties += 1 : rest.chains[chain] += term;
        },
        [&] { rest.flush(); });
    state.rest.add(mul_add(rest.total, 1 / kExpScaleF32, ties - counted));
  }

  // add_block() for the CPU, where a vector has twice as many float32 lanes and so holds two steps.
  // Only a few terms are summed in float32 before they are widened.
  template <class S, class Block>
  DIMWISE_INLINE void add_narrow(S& state, const Block& block) const {
    using V = decltype(block(0));
    using Narrow = decltype(block.narrow(0, 0));
    constexpr int kSteps = std::is_same_v<Narrow, float> ? 1 : 2, kBatch = 4 * kSteps;
    const int last = block.length - 1;

    // Two running maxima do not wait for each other. The second loop takes the steps that are left
    // over, except the last, which tops[0] starts from.
    Narrow tops[] = {block.narrow(last, last), narrowed(state.lead)};
    DIMWISE_NO_UNROLL
    for (int i = 0; i + 2 * kSteps <= block.length; i += 2 * kSteps) {
      tops[0] = max(block.narrow(i, i + 1), tops[0]);
      tops[1] = max(block.narrow(i + kSteps, i + kSteps + 1), tops[1]);
    }
    const Narrow both = max(tops[0], tops[1]);
    V top = max(widened(both, 0), widened(both, 1));
    DIMWISE_NO_UNROLL
    for (int i = block.length & -2 * kSteps; i < last; ++i) top = max(block(i), top);
    const V counted = this->update_lead(state, top);

    const Narrow lead = narrowed(state.lead);
    Narrow ties(0);
    V rest(0);
    const auto term = [&](int i, int later, Narrow& count) {
      const Narrow x = block.narrow(i, later);
      count = count + keep_if(x == lead, Narrow(1));
      return zero_if(x == lead, scaled_exp_f32(x, lead));
    };
    const auto total = [](const Narrow& x) {
      return kSteps == 1 ? widened(x, 0) : widened(x, 0) + widened(x, 1);
    };
    int i = 0;
    DIMWISE_NO_UNROLL
    for (; i + kBatch <= block.length; i += kBatch) {
      const auto at = [&](int k) { return term(i + k * kSteps, i + k * kSteps + 1, ties); };
      DIMWISE_UNROLL
      for (int k = 0; k < kBatch / kElementsPerPrefetch; ++k) block.prefetch();
      rest = rest + total((at(0) + at(1)) + (at(2) + at(3)));
    }
    // Each leftover step fills both halves of a vector, so only one half of its terms and ties
    // counts.
    Narrow last_ties(0);
    DIMWISE_NO_UNROLL
    for (; i < block.length; ++i) rest = rest + widened(term(i, i, last_ties), 0);
    state.rest.add(
        mul_add(rest, V(1 / kExpScaleF32), total(ties) + widened(last_ties, 0) - counted));
  }
};

// The log-sum-exp of the elements whose weight is not 0. The others are read as -inf.
template <class T>
struct MaskedLogSumExp : LogSumExp<T> {
  using Inputs = Types<T, T>;

  template <class S, class Block>
  DIMWISE_INLINE void add_block(S& state, const Block& block) const {
    LogSumExp<T>::add_block(state, block.with(Present<Block>{block}, block.weight));
  }

 private:
  // Reads a block's elements, with -inf for each whose weight is 0.
  template <class Block>
  struct Present {
    const Block& block;

    template <class V>
    DIMWISE_INLINE static V or_absent(const V& x, const V& weight) {
      return select(is_zero(weight), constant<V>(-kInfinity), x);
    }
    DIMWISE_INLINE auto operator()(int i) const { return or_absent(block(i), block.weight(i)); }
    DIMWISE_INLINE auto narrow(int i, int later) const {
      return or_absent(block.narrow(i, later), block.with(block.weight, None{}).narrow(i, later));
    }
  };
};

}  // namespace dimwise::DIMWISE_TARGET
