// The summaries behind logsumexp and softmax: they take samples and give the logarithm of the sum
// of their exponentials, and the term of its gradient.
#pragma once

#include "stats/log_sum_exp.h"
#include "stats/summary.h"

namespace dimwise::DIMWISE_TARGET {

template <class T>
struct ExponentialsOf {
  static constexpr int kInputs = 1;
  static constexpr bool kOrdered = false;
  using Sum = LogSumExp<T>;

  template <class V>
  struct State {
    V weight;
    StateOf<Sum, V> sum;

    DIMWISE_INLINE static State empty() { return {V(0), Sum{}.template empty<V>()}; }
    DIMWISE_INLINE void add(const Sample<V, 1>& sample) {
      merge({sample.weight, {select(sample.is_present, sample.x[0], V(-kInfinity)), {}}});
    }
    DIMWISE_INLINE void merge(const State& later) {
      weight = weight + later.weight;
      Sum{}.merge(sum, later.sum);
    }
    DIMWISE_INLINE V value(const StatisticSpec& /*spec*/) const {
      return Sum{}.template finish<0, V>(sum);
    }
    // The sum of exponentials is exp(lead) (1 + rest), so the derivative by x is
    // exp(x - lead) / (1 + rest).
    DIMWISE_INLINE Slope<V> slope(const StatisticSpec& /*spec*/) const {
      return {keep_if(sum.lead > V(-kInfinity), V(1) / (V(1) + sum.rest.value())), -sum.lead};
    }
  };
};

// The same for whole tensors, which cannot use the kernels' exp and log: those work on bits.
struct PlainExponentials {
  static constexpr int kInputs = 1;
  static constexpr bool kOrdered = false;

  template <class V>
  struct State {
    V weight, lead, sum;  // `sum` is in units of exp(lead), and `lead` has no derivative.

    static State empty() { return {V(0), V(-kInfinity), V(0)}; }
    void add(const Sample<V, 1>& sample) {
      const V x = select(sample.is_present, sample.x[0], V(-kInfinity));
      merge({sample.weight, detached(x),
             keep_if(x > V(-kInfinity), exp(keep_if(is_finite(x), x - detached(x))))});
    }
    void merge(const State& later) {
      const V top = max(lead, later.lead);
      *this = {weight + later.weight, top, in_units_of(top) + later.in_units_of(top)};
    }
    V value(const StatisticSpec& /*spec*/) const { return lead + log(sum); }
    V in_units_of(const V& top) const { return sum * exp(zero_if(lead == top, lead - top)); }
  };
};

struct ExponentialsKind {
  static constexpr StateKind kState = StateKind::Exponentials;

  template <ExtentKind, Pass, class>
  static void with_summary(const StatisticSpec& /*spec*/, const auto& f) {
    f.template operator()<ExponentialsOf<double>, double>();
  }

  template <class, bool>
  using WholeTensor = PlainExponentials;

  template <class V>
  static auto of_groups(const auto& groups, const StatisticSpec& spec, const V& x, const V& /*y*/) {
    const V weight = groups.total(sample_of(spec, x).weight);
    const V lead = groups.peak(x, -kInfinity), own = groups.spread(lead);
    const V terms = exp(zero_if((x == own) & (abs(own) == V(kInfinity)), x - own));
    return PlainExponentials::State<V>{weight, lead,
                                       groups.total(keep_if(x > V(-kInfinity), terms))};
  }
};

}  // namespace dimwise::DIMWISE_TARGET
