// The transposed recurrence that a GPU's scan adjoints run backwards over the incoming gradient,
// and the adjoint of linear_recurrence itself. core/scan_adjoint.h describes their members.
#pragma once

#include "ops/recurrence/accumulator.h"

namespace dimwise::DIMWISE_TARGET {

// Returns the state of `count` steps of h = factor(i) (h + early(i)) + late(i), where `early` or
// `late` may be None. It first tries plain arithmetic on real numbers, and redoes the steps with an
// unbounded exponent if they meet a zero factor or come near the ends of float64's range.
template <class T, class A, class Early, class Late, class Factor>
DIMWISE_INLINE auto recurrence_total(int count, const Early& early, const Late& late,
                                     const Factor& factor) {
  using Lane = ComputeType<T>;
  const Recurrence<T, A> recurrence;
  auto state = recurrence.template empty<Lane>();
  const auto with_term = [](const Lane& h, const auto& term, int i) {
    if constexpr (exists<std::decay_t<decltype(term)>>) {
      return h + term(i);
    } else {
      return h;
    }
  };
  if constexpr (!is_complex<T>) {
    double product = 1, h = 0;
    uint32_t least = ~0u;  // the high word of the smallest product
    DIMWISE_NO_UNROLL
    for (int i = 0; i < count; ++i) {
      const double a = factor(i);
      product *= a;
      least = min(uint32_t(to_bits(product) >> 32) & ~(1u << 31), least);
      if constexpr (exists<Late>) {
        h = mul_add(with_term(h, early, i), a, late(i));
      } else {
        h = with_term(h, early, i) * a;
      }
    }
    if (least > to_bits(0x1p-1000) >> 32 && is_finite(product) && is_finite(h))
      return decltype(state){Unbounded<double>::of(product), h};
  }
  DIMWISE_NO_UNROLL
  for (int i = 0; i < count; ++i) {
    state.offset = with_term(state.offset, early, i);
    recurrence.add(state, with_term(Lane{}, late, i), factor(i));
  }
  return state;
}

// The transpose of the recurrence that a scan's tangent obeys. Its cursor is the gradient that
// reaches a step from all later ones. A step of an exclusive scan has no effect on its own result,
// so there the incoming gradient is added after the factor, and not before it.
template <class T, class A = T>
struct TransposedRecurrence : Recurrence<T, A> {
  using Lane = ComputeType<T>;

  bool exclusive = false;

  template <class Grad, class Factor>
  DIMWISE_INLINE auto total(int count, const Grad& grad, const Factor& factor) const {
    return exclusive ? recurrence_total<T, A>(count, None{}, grad, factor)
                     : recurrence_total<T, A>(count, grad, None{}, factor);
  }
  DIMWISE_INLINE Lane step(Lane& cursor, const Lane& grad, const Lane& factor) const {
    const Lane sum = exclusive ? cursor : cursor + grad;
    cursor = times_or_zero(sum, factor);
    if (exclusive) cursor = cursor + grad;
    return sum;
  }
};

// Gives the gradients of b and of a in h[t] = a[t] h[t-1] + b[t]. A step's Record is h[t-1].
template <class T, class A>
struct RecurrenceGradients : RecurrenceFromInitial<T, A> {
  using Lane = ComputeType<T>;
  using Record = Lane;

  TransposedRecurrence<T, A> transpose;
  // If false, the second gradient is that of b again, for the engine to sum where b is broadcast.
  bool of_factors;

  DIMWISE_INLINE bool needs_records() const { return of_factors; }
  DIMWISE_INLINE auto restored(const Lane (&h)[1]) const { return this->starting_at(h[0]); }
  template <class Terms, class Factors>
  DIMWISE_INLINE auto total(int count, const Terms& b, const Factors& a) const {
    return recurrence_total<T, A>(count, None{}, b, a);
  }
  DIMWISE_INLINE Record record(Lane& h, const Lane& b, const Lane& a) const {
    const Lane before = h;
    this->step(h, b, a);
    return before;
  }

  DIMWISE_INLINE Lane factor(const Record& /*h*/, const Lane& /*b*/, const Lane& a) const {
    return conjugate(a);
  }
  DIMWISE_INLINE Lane gradient(const Lane& sum, const Record& /*h*/, const Lane& /*b*/,
                               const Lane& /*a*/) const {
    return sum;
  }
  DIMWISE_INLINE Lane second_gradient(const Lane& sum, const Record& h) const {
    return of_factors ? times_or_zero(sum, conjugate(h)) : sum;
  }
};

}  // namespace dimwise::DIMWISE_TARGET
