// Sums of exponentials, in one pass and at any range: behind logsumexp, its scan, and the p-norms.
//
// A sum is exp(lead) (1 + rest), where `lead` is one of the largest terms and `rest` sums the
// others in units of it. So what they add to a lone lead is not lost. A term takes the lead only
// when it is ahead by more than 1: each change then shrinks the earlier roundings by e or more, and
// they cannot pile up along a slowly rising line.
#pragma once

#include "core/accumulator.h"
#include "simd/unbounded.h"

namespace dimwise::DIMWISE_TARGET {

// `Measure` has
//   term(x)         what is summed for an element
//   last()          the lead that any term replaces
//   ahead(a, b)     the one of two real terms that adds more, or b if a is NaN
//   gap(term, lead) the log of what the term adds, in units of the lead, if the two differ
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
    Real ties = -challenge(state, measure.ahead(top[0], top[1]));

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

  // The log of the sum, in units of the lead.
  template <class V>
  DIMWISE_INLINE static auto excess(const State<V>& state) {
    const auto rest = state.rest.value();
    if constexpr (is_complex<typename State<V>::Term>) {
      return zero_if(state.lead == -kInfinity && !is_nan(rest), log1p(rest));
    } else {
      return log1p(rest);
    }
  }

  // Lets the largest term of a block take the lead. Gives 1 where it does, and so is in the sum
  // already. The block's terms that equal the lead are counted apart, so that this comes off
  // exactly.
  template <class V>
  DIMWISE_INLINE Component<V> challenge(State<V>& state, const Component<V>& top) const {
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
