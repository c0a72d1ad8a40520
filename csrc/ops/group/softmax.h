// softmax and log_softmax within groups. Both passes are a reduction, which gives a few parameters
// for each group, and then a map over the elements. `lead` is within 1 of a group's highest value.
//
//   share_i = exp(x_i - lead) / sum_j exp(x_j - lead)
//   softmax:      gradient_i = share_i (grad_i - sum_j share_j grad_j)
//   log_softmax:  gradient_i = grad_i - share_i sum_j grad_j
//
// The lead is subtracted before anything is rounded. Subtracting a rounded logsumexp instead would
// lose the logarithm of the sum beside a large lead.
#pragma once

#include "ops/group/gradient.h"

namespace dimwise::DIMWISE_TARGET {

// exp(x - lead), or 0 where x is -inf.
template <class T, class V>
DIMWISE_INLINE V exp_of_gap(const V& x, const V& lead) {
  const V gap = gap_to_lead(x, lead);
  V result = exp<is_double_precision<T>>(gap);
  if constexpr (is_double_precision<T>) {
    // A gap of 700 is rounded by as much as 256 ulp of its exponential.
    CompensatedSum<V> exact = CompensatedSum<V>::of(x);
    exact.add(-lead);
    result = mul_add(result, keep_if(is_finite(exact.low), exact.low), result);
  }
  return zero_if(x == V(-kInfinity), result);
}

// Its parameters are those that GroupExponentials gives for a softmax.
template <class T>
struct SoftmaxOfGroup : GradientMap<T, 2> {
  bool takes_log;

  template <class V>
  DIMWISE_INLINE V apply(const V (&parameters)[2], const V& x) const {
    const auto& [lead, normaliser] = parameters;
    if (takes_log) return select(x == V(-kInfinity), x, gap_to_lead(x, lead)) - normaliser;
    return exp_of_gap<T>(x, lead) * normaliser;
  }
};

// Reads the input and the gradient of the results. Its layers are the lead, the reciprocal of the
// sum of exponentials, and the sum over j in the gradient's formula. The reciprocal is 0 for a
// group whose results do not depend on its values.
template <class T>
struct SoftmaxTotals {
  using Inputs = Types<T, T>;
  using Lane = double;
  static constexpr bool kOrdered = false, kIsSlow = true;

  template <class V>
  struct State {
    V lead;
    SumOf<T, V> terms, grads;
  };

  bool takes_log, skips_nan;

  template <class V>
  DIMWISE_INLINE State<V> empty() const {
    return {V(-kInfinity), SumOf<T, V>::of(V(0)), SumOf<T, V>::of(V(0))};
  }
  template <class V>
  DIMWISE_INLINE void add(State<V>& state, const V& x, const V& grad) const {
    const MaskOf<V> is_term = x > V(-kInfinity);
    const V term = select(is_term, V(1), keep_if(is_nan(x), V(skips_nan ? 0 : kNan)));
    merge(state, State<V>{select(is_term, x, V(-kInfinity)), SumOf<T, V>::of(term),
                          SumOf<T, V>::of(keep_if(takes_log ? is_number(x) : is_term, grad))});
  }
  // Few values take the lead, so a branch spares the others a merge.
  void tally(State<double>& state, double x, double grad) const
    requires(!kOnGpu)
  {
    if (!(x - state.lead <= 1 && x > -kInfinity)) [[unlikely]]
      return add(state, x, grad);
    const double term = exp_of_gap<T>(x, state.lead);
    state.terms.add(term), state.grads.add(takes_log ? grad : grad * term);
  }
  // As in ExpSum, the lead changes only for a value that is ahead by more than 1.
  template <class V>
  DIMWISE_INLINE void merge(State<V>& state, State<V> later) const {
    const MaskOf<V> overtakes = gap_to_lead(later.lead, state.lead) > V(1);
    const V lead = select(overtakes, later.lead, state.lead);
    const V ratio = exp_of_gap<T>(select(overtakes, state.lead, later.lead), lead);
    const V mine = select(overtakes, ratio, V(1)), theirs = select(overtakes, V(1), ratio);
    state.terms.scale(mine), later.terms.scale(theirs);
    if (!takes_log) state.grads.scale(mine), later.grads.scale(theirs);
    state.terms.add(later.terms), state.grads.add(later.grads);
    state.lead = lead;
  }

  DIMWISE_INLINE int layers() const { return kSoftmaxGradientParameters; }
  template <class V>
  DIMWISE_INLINE V result(const State<V>& state, int layer, const V& /*given*/) const {
    if (layer == 0) return state.lead;
    const V terms = state.terms.value(), grads = state.grads.value();
    return keep_if(terms > V(0), layer == 1 ? V(1) / terms : takes_log ? grads : grads / terms);
  }
};

template <class T>
struct SoftmaxGradientMap : GradientMap<T, kSoftmaxGradientParameters, 2> {
  bool takes_log;

  template <class V>
  DIMWISE_INLINE V apply(const V (&parameters)[kSoftmaxGradientParameters], const V& x,
                         const V& grad) const {
    const auto& [lead, reciprocal, total] = parameters;
    const V share = exp_of_gap<T>(x, lead) * reciprocal;
    return keep_if(MaskOf<V>(is_number(x) & (reciprocal > V(0))),
                   takes_log ? grad - this->times_slope(share, total)
                             : this->times_slope(share, grad - total));
  }
};

}  // namespace dimwise::DIMWISE_TARGET
