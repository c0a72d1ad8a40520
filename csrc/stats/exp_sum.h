// Sums exponentials in one pass, without overflow or underflow. Elements go in, and a lead and a
// rest come out, from which logsumexp, logcumsumexp and the p-norms finish their results.
//
// A state stands for exp(lead) (1 + rest). `lead` is one of the largest terms, and `rest` is the
// sum of exp(x - lead) over the others. The logarithm is lead + log1p(rest), which keeps terms that
// are too small to change 1 + rest. A term becomes the lead only if it is ahead by more than 1.
// Each change of lead then shrinks earlier rounding errors by a factor of at least e, so they
// cannot pile up along a slowly rising line.
#pragma once

#include "core/accumulator.h"
#include "simd/unbounded.h"

namespace dimwise::DIMWISE_TARGET {

// `Measure` says how terms compare, so that a p-norm can sum powers in the same way:
//
//   term(x)          the term for an element
//   last()           the lead of an empty sum, which any term replaces
//   ahead(a, b)      whichever of two real terms adds more, or b if a is NaN
//   gap(term, lead)  log(what the term adds / what the lead adds), if the two differ
template <class T, class Measure>
struct ExpSum {
  using Inputs = Types<T>;
  using Lane = ComputeType<T>;
  static constexpr bool kOrdered = false, kIsSlow = true;

  template <class V>
  struct State {
    using Term = typename Measure::template Term<V>;
    Component<V> lead;
    SumOf<T, Term> rest;
  };

  Measure measure;

  template <class V>
  DIMWISE_INLINE State<V> empty() const {
    return {Component<V>(measure.last()), {}};
  }

  template <class V, class Block>
  DIMWISE_INLINE void add_block(State<V>& state, const Block& given) const {
    using Real = Component<V>;
    using Term = typename State<V>::Term;
    const auto block = given.map([](const V& x) { return Measure::term(x); });
    Real top[] = {state.lead, state.lead};
    block.again().for_each(
        [&](int chain, int i) { top[chain] = measure.ahead(real(block(i)), top[chain]); });
    Real ties = -update_lead(state, measure.ahead(top[0], top[1]));

    block.template for_batches<T>([&](int first, int end) {
      Term sum{};
      block.for_range(first, end, [&](int /*chain*/, int i) {
        const Term term = block(i);
        const auto is_tied = term == from_real<Term>(state.lead);
        sum = sum + zero_if(is_tied, exp<kIsFull>(measure.gap(term, state.lead)));
        ties = ties + keep_if(is_tied, Real(1));
      });
      state.rest.add(sum);
    });
    state.rest.add(from_real<Term>(ties));
  }

  // With d for the gap from this lead to the other, the merged rest is
  //
  //   rest + exp(d) (1 + other.rest)    if this lead stays
  //   exp(-d) (1 + rest) + other.rest   if the other lead overtakes it
  template <class V>
  DIMWISE_INLINE void merge(State<V>& state, const State<V>& other) const {
    using Real = Component<V>;
    const Real ahead = zero_if(other.lead == state.lead, measure.gap(other.lead, state.lead));
    const auto overtakes = ahead > Real(1);
    const Real ratio = exp<kIsFull>(select(overtakes, -ahead, ahead));
    state.rest.scale_and_add(select(overtakes, ratio, Real(1)),
                             other.rest.value() * select(overtakes, Real(1), ratio) +
                                 from_real<typename State<V>::Term>(ratio));
    state.lead = select(overtakes, other.lead, state.lead);
  }

 protected:
  static constexpr bool kIsFull = is_double_precision<T>;

  // The logarithm of the sum divided by the lead's term.
  template <class V>
  DIMWISE_INLINE static auto excess(const State<V>& state) {
    const auto rest = state.rest.value();
    if constexpr (is_complex<typename State<V>::Term>) {
      return zero_if(state.lead == -kInfinity && !is_nan(rest), log1p(rest));
    } else {
      return log1p(rest);
    }
  }

  // Makes `top`, a block's largest term, the lead if it is far enough ahead. Returns 1 where it
  // does so, since the state then includes that term already. The caller counts the terms that
  // equal the lead separately, so that it can subtract this 1 exactly.
  template <class V>
  DIMWISE_INLINE Component<V> update_lead(State<V>& state, const Component<V>& top) const {
    using Real = Component<V>;
    const Real ahead = measure.gap(top, state.lead);
    const auto overtakes = ahead > Real(1);
    if (!any(overtakes)) return Real(0);
    const Real ratio = exp<kIsFull>(keep_if(overtakes, -ahead));
    state.rest.scale_and_add(ratio, from_real<typename State<V>::Term>(keep_if(overtakes, ratio)));
    state.lead = select(overtakes, top, state.lead);
    return keep_if(overtakes, Real(1));
  }
};

}  // namespace dimwise::DIMWISE_TARGET
