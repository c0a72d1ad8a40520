// logsumexp and the norms of any order: sums of exponentials, in one pass and at any range.
//
// Terms are measured against a lead, which is one of the largest. As in logcumsumexp.h, it changes
// only for a term that is ahead by more than 1. Terms equal to it are counted apart, so that what
// the others add to a lone lead is not lost.
#pragma once

#include "core/block.h"
#include "simd/unbounded.h"

namespace dimwise::DIMWISE_TARGET {

// `Measure` has
//   term(x)         what is summed for an element
//   last()          the lead that any term replaces
//   ahead(a, b)     the one of two real terms that adds more, or b if a is NaN
//   gap(term, lead) the log of what the term adds, in units of the lead, if the two differ
template <class T, class Measure>
struct ExpSum {
  using Element = T;
  using Lane = ComputeType<T>;
  static constexpr bool kIsSlow = true;

  template <class V>
  struct State {
    using Term = typename Measure::template Term<V>;
    Component<V> lead, ties;
    SumOf<T, Term> rest;
  };

  Measure measure;

  template <class V>
  DIMWISE_INLINE State<V> empty() const {
    return {Component<V>(measure.last()), Component<V>(0), {}};
  }

  template <class V, class Block>
  DIMWISE_INLINE void add_block(State<V>& state, const Block& given) const {
    using Real = Component<V>;
    using Term = typename State<V>::Term;
    const auto block = given.map([](const V& x) { return Measure::term(x); });
    Real top[] = {state.lead, state.lead};
    block.again().for_each(
        [&](int chain, int i) { top[chain] = measure.ahead(real(block(i)), top[chain]); });
    move_lead(state, next_lead(state.lead, measure.ahead(top[0], top[1])));

    block.template for_batches<T>([&](int first, int end) {
      Term sum{};
      Real ties(0);
      block.for_range(first, end, [&](int /*chain*/, int i) {
        const Term term = block(i);
        const auto is_tied = term == from_real<Term>(state.lead);
        sum = sum + zero_if(is_tied, exp<is_double_precision<T>>(measure.gap(term, state.lead)));
        ties = ties + keep_if(is_tied, Real(1));
      });
      state.rest.add(sum);
      state.ties = state.ties + ties;
    });
  }

  template <class V>
  DIMWISE_INLINE void merge(State<V>& state, State<V> other) const {
    move_lead(state, next_lead(state.lead, other.lead));
    move_lead(other, state.lead);
    state.ties = state.ties + other.ties;
    state.rest.add(other.rest);
  }

 protected:
  // The log of the sum, in units of the lead.
  template <class V>
  DIMWISE_INLINE static auto excess(const State<V>& state) {
    using Term = typename State<V>::Term;
    const Term others = from_real<Term>(state.ties - 1) + state.rest.value();
    if constexpr (is_complex<Term>) {
      return zero_if(state.lead == -kInfinity && !is_nan(others), log1p(others));
    } else {
      return log1p(max(Term(0), others));
    }
  }

  template <class Real>
  DIMWISE_INLINE Real next_lead(const Real& lead, const Real& rival) const {
    return select(measure.gap(rival, lead) > Real(1), rival, lead);
  }

  template <class V>
  DIMWISE_INLINE void move_lead(State<V>& state, const Component<V>& to) const {
    const auto moves = state.lead != to;
    if (!any(moves)) return;
    state.rest.add(from_real<typename State<V>::Term>(keep_if(moves, state.ties)));
    state.rest.scale(exp<is_double_precision<T>>(keep_if(moves, measure.gap(state.lead, to))));
    state.ties = zero_if(moves, state.ties);
    state.lead = to;
  }
};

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
      return lead_of(x, lead);
    } else {
      return x - lead;
    }
  }
};

template <class T>
struct LogSumExp : ExpSum<T, Exponents> {
  using Result = ComputeType<T>;
  using SecondResult = double;
  using ThirdResult = ComputeType<T>;

  template <class S, class Block>
  DIMWISE_INLINE void add_block(S& state, const Block& block) const {
    if constexpr (is_double_precision<T>) {
      ExpSum<T, Exponents>::add_block(state, block);
    } else {
      absorb_narrow(state, block);
    }
  }

  template <class V, class S>
  DIMWISE_INLINE V result(const S& state) const {
    return from_real<V>(state.lead) + this->excess(state);
  }
  template <class V, class S>
  DIMWISE_INLINE Component<V> second_result(const S& state) const {
    return state.lead;
  }
  template <class V, class S>
  DIMWISE_INLINE V third_result(const S& state) const {
    return this->excess(state);
  }

 private:
  // The same on float32 lanes, which are twice as many. Only a few terms are added up in them.
  template <class S, class Block>
  DIMWISE_INLINE void absorb_narrow(S& state, const Block& block) const {
    using V = decltype(block(0));
    using Narrow = decltype(block.narrow(0, 0));
    constexpr int kSteps = std::is_same_v<Narrow, float> ? 1 : 2, kBatch = 4 * kSteps;
    const int last = block.length - 1;

    Narrow tops[] = {block.narrow(last, last), narrowed(state.lead)};
    DIMWISE_UNROLL_ON_GPU
    for (int i = 0; i + 2 * kSteps <= block.length; i += 2 * kSteps) {
      tops[0] = max(block.narrow(i, i + 1), tops[0]);
      tops[1] = max(block.narrow(i + kSteps, i + kSteps + 1), tops[1]);
    }
    const Narrow both = max(tops[0], tops[1]);
    V top = max(widened(both, 0), widened(both, 1));
    DIMWISE_UNROLL_ON_GPU
    for (int i = block.length & -2 * kSteps; i < last; ++i) top = max(block(i), top);
    this->move_lead(state, this->next_lead(state.lead, top));

    const Narrow lead = narrowed(state.lead);
    Narrow ties(0);
    V rest(0);
    const auto term = [&](int i, int later, Narrow& count) {
      const Narrow x = block.narrow(i, later);
      count = count + keep_if(x == lead, Narrow(1));
      return zero_if(x == lead, narrow_exp(x, lead));
    };
    const auto total = [](const Narrow& x) {
      return kSteps == 1 ? widened(x, 0) : widened(x, 0) + widened(x, 1);
    };
    int i = 0;
    DIMWISE_UNROLL_ON_GPU
    for (; i + kBatch <= block.length; i += kBatch) {
      const auto at = [&](int k) { return term(i + k * kSteps, i + k * kSteps + 1, ties); };
      DIMWISE_UNROLL
      for (int k = 0; k < kBatch / kElementsPerPrefetch; ++k) block.prefetch();
      rest = rest + total((at(0) + at(1)) + (at(2) + at(3)));
    }
    Narrow last_ties(0);
    DIMWISE_UNROLL_ON_GPU
    for (; i < block.length; ++i) rest = rest + widened(term(i, i, last_ties), 0);
    state.rest.add(rest * (1 / kNarrowExpScale));
    state.ties = state.ties + (total(ties) + widened(last_ties, 0));
  }
};

struct Powers {
  template <class V>
  using Term = Component<V>;

  double order;

  template <class V>
  DIMWISE_INLINE static Component<V> term(const V& x) {
    return abs(x);
  }
  DIMWISE_INLINE double last() const { return order > 0 ? 0 : kInfinity; }
  template <class V>
  DIMWISE_INLINE V ahead(const V& a, const V& b) const {
    return order > 0 ? max(a, b) : min(a, b);
  }

  // order log(x / lead). Exponents are subtracted apart, since the ratio may be out of range.
  template <class V>
  DIMWISE_INLINE V gap(const V& x, const V& lead) const {
    const Unbounded<V> above = Unbounded<V>::of(x), below = Unbounded<V>::of(lead);
    const V ratio = above.mantissa / below.mantissa;
    const Unbounded<V> rest = Unbounded<V>::of(ratio);
    const V octaves = above.exponent - below.exponent + rest.exponent;
    V log = mul_add(octaves, V(kLn2High + kLn2Low), log1p(rest.mantissa - 1));
    log = select(is_zero(ratio), V(-kInfinity), select(ratio == V(kInfinity), ratio, log));
    return log * order;
  }
};

template <class T>
struct PowerNorm : ExpSum<T, Powers> {
  using Result = double;

  template <class V, class S>
  DIMWISE_INLINE Component<V> result(const S& state) const {
    using Real = Component<V>;
    // In halves, since a tiny lead can make up for a factor that is out of range.
    const Real half = exp<true>(min(Real(709), this->excess(state) * 0.5 / this->measure.order));
    return state.lead * half * half;
  }
};

}  // namespace dimwise::DIMWISE_TARGET
