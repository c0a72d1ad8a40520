// Accumulators that take terms b and factors a, and solve h[t] = a[t] h[t-1] + b[t] in float64.
// Here 0 times anything is 0, so a zero factor restarts the recurrence even after a NaN or an
// infinity.
#pragma once

#include "core/accumulator.h"
#include "simd/unbounded.h"

namespace dimwise::DIMWISE_TARGET {

// The terms b are of type T, and the factors a of type A.
template <class T, class A>
struct Recurrence {
  using Inputs = Types<T, A>;
  using Outputs = Types<T>;
  using Lane = ComputeType<T>;
  static constexpr bool kOrdered = true;

  // A stretch of steps maps the h that enters it to factor * h + offset. Two such maps compose into
  // a third, which is what lets a line be scanned in parallel.
  template <class V>
  struct State {
    Unbounded<V> factor;
    V offset;
  };
  template <class V>
  using Cursor = V;  // h

  template <class V>
  DIMWISE_INLINE State<V> empty() const {
    return {Unbounded<V>::one(), constant<V>(0)};
  }
  template <class V>
  DIMWISE_INLINE void add(State<V>& state, const V& b, const V& a) const {
    state.factor = times_or_zero(state.factor, Unbounded<V>::template factor<A>(a));
    step(state.offset, b, a);
  }
  template <class V>
  DIMWISE_INLINE void merge(State<V>& state, const State<V>& later) const {
    if constexpr (kOnGpu && std::is_same_v<V, double>) {
      if (merge_in_range(state, later)) return;
    }
    state.offset =
        times_or_zero(Unbounded<V>::of(state.offset), later.factor).value() + later.offset;
    state.factor = times_or_zero(state.factor, later.factor);
  }

  template <class V>
  DIMWISE_INLINE Cursor<V> resume(const State<V>& before) const {
    return before.offset;
  }
  template <class V>
  DIMWISE_INLINE void step(Cursor<V>& h, const V& b, const V& a) const {
    h = select(is_zero(a) | is_zero(h), b, mul_add(a, h, b));
  }
  template <int, class V>
  DIMWISE_INLINE V read(const Cursor<V>& h) const {
    return h;
  }

 private:
  // A GPU merges about as often as it steps, so this fast path merges in a third of the
  // instructions. It returns false for a factor that is 0, not finite or huge, and for a huge
  // offset. The later factor's power of two is applied in two parts, since it may be too small for
  // one float64.
  DIMWISE_INLINE static bool merge_in_range(State<double>& state, const State<double>& later) {
    const auto [mantissa, exponent] = later.factor;
    const double product = state.factor.mantissa * mantissa, size = abs(product);
    if (!(size >= 1 && size < 4 && exponent <= 1000 && abs(state.offset) < 0x1p900)) return false;
    const double first = max(exponent, -1000.), rest = max(exponent - first, -1022.);
    state.offset =
        mul_add(state.offset * (mantissa * power_of_two(first)), power_of_two(rest), later.offset);
    state.factor = {product * (size < 2 ? 1 : 0.5),
                    state.factor.exponent + (exponent + (size < 2 ? 0. : 1.))};
    return true;
  }
};

template <class T, class A>
struct RecurrenceFromInitial : Recurrence<T, A> {
  using SliceInput = ComputeType<T>;

  DIMWISE_INLINE StateOf<Recurrence<T, A>> starting_at(const SliceInput& h) const {
    return {Unbounded<SliceInput>::one(), h};
  }

  static constexpr int kCheckpointNumbers = 1;
  DIMWISE_INLINE SliceInput checkpoint(const SliceInput& h, int /*k*/) const { return h; }
};

// Gives h[t-1] at each step, which is the value that the step's factor multiplies.
template <class T, class A>
struct RecurrenceBeforeEachStep : RecurrenceFromInitial<T, A> {
  template <class V>
  struct Cursor {
    V h, before;
  };

  template <class V>
  DIMWISE_INLINE Cursor<V> resume(const StateOf<Recurrence<T, A>, V>& before) const {
    return {before.offset, before.offset};
  }
  template <class V>
  DIMWISE_INLINE void step(Cursor<V>& cursor, const V& b, const V& a) const {
    cursor.before = cursor.h;
    Recurrence<T, A>::step(cursor.h, b, a);
  }
  template <int, class V>
  DIMWISE_INLINE V read(const Cursor<V>& cursor) const {
    return cursor.before;
  }
};

// The transpose of h = a h + scale b, which is run in the opposite direction. Each step adds its
// term to the carry, gives that sum times the scale as its result, and passes on the sum times the
// factor. The sum is not rounded to T first, so a huge sum times a tiny scale does not overflow.
template <class T, class A>
struct RecurrenceAdjoint : Recurrence<T, A> {
  using Base = Recurrence<T, A>;
  using StepInput = ComputeType<T>;  // the scale

  template <class V>
  struct Cursor {
    V carry, result;
  };

  template <class V>
  DIMWISE_INLINE void add(StateOf<Base, V>& state, const V& b, const V& a) const {
    state.offset = state.offset + b;
    Base::add(state, constant<V>(0), a);
  }

  template <class V>
  DIMWISE_INLINE Cursor<V> resume(const StateOf<Base, V>& before) const {
    return {before.offset, constant<V>(0)};
  }
  template <class V>
  DIMWISE_INLINE void step(Cursor<V>& cursor, const V& b, const V& a, const V& scale) const {
    const V sum = cursor.carry + b;
    cursor = {times_or_zero(sum, a), times_or_zero(sum, scale)};
  }
  template <int, class V>
  DIMWISE_INLINE V read(const Cursor<V>& cursor) const {
    return cursor.result;
  }
};

}  // namespace dimwise::DIMWISE_TARGET
