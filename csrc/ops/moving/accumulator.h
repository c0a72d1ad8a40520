// Turns a summary (stats/summary.h) into the accumulators of rolling and expanding: they read
// elements, and give each step's result or a term of its gradient.
#pragma once

#include "ops/moving/call.h"
#include "stats/states.h"

namespace dimwise::DIMWISE_TARGET {

template <class S, class T>
using InputsOf = std::conditional_t<S::kInputs == 2, Types<T, T>, Types<T>>;

// The part that those accumulators share. IsBrief says that a state is given only a few elements
// between one merge and the next.
template <class S, class T, bool IsBrief>
struct SummaryAccumulator {
  using Inputs = InputsOf<S, T>;
  using Lane = double;
  static constexpr bool kOrdered = S::kOrdered;
  template <class V>
  using State = typename S::template State<V>;

  StatisticSpec spec;

  template <class V>
  DIMWISE_INLINE State<V> empty() const {
    return State<V>::empty();
  }
  template <class V, class... More>
    requires(1 + sizeof...(More) == S::kInputs)
  DIMWISE_INLINE void add(State<V>& state, const V& x, const More&... more) const {
    auto sample = sample_of(spec, x, more...);
    if constexpr (IsExtreme<S>) {
      const V sign(sign_for(spec));
      sample.x[0] = x * sign;
      ((sample.x[S::kInputs - 1] = more * sign), ...);
    }
    if constexpr (IsBrief && requires { state.add_briefly(sample); }) {
      state.add_briefly(sample);
    } else {
      state.add(sample);
    }
  }
  template <class Any>
  DIMWISE_INLINE void merge(Any& state, const Any& later) const {
    state.merge(later);
  }
  template <class Any>
  DIMWISE_INLINE void join(Any& state, const Any& later) const {
    if constexpr (requires { state.join(later); }) {
      state.join(later);
    } else {
      state.merge(later);
    }
  }

  template <class V>
  DIMWISE_INLINE MaskOf<V> has_enough(const State<V>& state) const {
    return state.weight >= V(spec.min_periods);
  }
};

// Pass::Results and Pass::Indices. Where there are too few values it gives NaN, or an index of -1.
template <class S, class T, bool IsBrief>
struct StatisticOf : SummaryAccumulator<S, T, IsBrief> {
  using Outputs = Types<T>;
  static constexpr bool kIsLengthy = is_double_precision<T>;
  static constexpr bool kFinishesSlowly = !HasNoCentre<S> && !IsExtreme<S> && !S::kOrdered;

  template <int, class V>
  DIMWISE_INLINE V finish(const typename S::template State<V>& state) const {
    return select(this->template has_enough<V>(state), state.value(this->spec),
                  V(S::kOrdered && this->spec.pass == Pass::Indices ? -1 : kNan));
  }
};

// Gives an accumulator other types to read and write.
template <class A, class In, class Out>
struct Retyped : A {
  using Inputs = Types<In>;
  using Outputs = Types<Out>;
};

// Turns an index within a window into one along the dim. Its step input is the result's position.
template <class S>
struct IndexInWindow : StatisticOf<S, double, true> {
  using StepInput = double;

  double first;  // The offset of a window's first step from its result.

  template <int K, class V>
  DIMWISE_INLINE V finish(const typename S::template State<V>& state, const V& position) const {
    const V index = StatisticOf<S, double, true>::template finish<K, V>(state);
    return index + zero_if(index < V(0), max(position + V(first), V(0)));
  }
};

// Finds the indices of extremes among 64-bit integers, which would tie if they were rounded to
// float64. Their bits reach it as those of a float64, and it hands `A` the two halves as numbers.
template <class A>
struct OfIntegerBits : A {
  using Inputs = Types<double>;

  template <class V>
  DIMWISE_INLINE void add(StateOf<A, V>& state, const V& word) const {
    // Flipping the sign bit puts signed integers in the order of unsigned ones.
    const auto key = to_bits(word) ^ (uint64_t{this->spec.dtype == DType::Int64} << 63);
    const auto as_number = [](const auto& half) { return from_bits(half | to_bits(0x1p52)); };
    A::add(state, as_number(key >> 32), as_number(key & uint64_t{UINT32_MAX}));
  }
};

// Pass::Slopes. In the place of a centre, a summary that picks one element says whether that is an
// earlier step's. adjoint.cpp uses this as the factor by which a gradient carries backwards.
template <class S, class T, bool IsBrief, class Grad = T>
struct SlopesOf : SummaryAccumulator<S, T, IsBrief> {
  using Outputs = std::conditional_t<HasNoCentre<S>, Types<double>, Types<double, double>>;
  using StepInput = Grad;

  template <int K, class V>
  DIMWISE_INLINE V finish(const typename S::template State<V>& state, const V& grad) const {
    if constexpr (K == 1 && requires { state.keeps_earlier_pick(this->spec); }) {
      return state.keeps_earlier_pick(this->spec);
    } else {
      return state.slope(this->spec).template output<K>(this->template has_enough<V>(state), grad);
    }
  }
};

// The scan engine gives a step input only to step(). This keeps it in a cursor for A's finish().
template <class A>
struct WithStepInput : A {
  static constexpr bool kIsLengthy = true;
  template <class V>
  struct Cursor {
    StateOf<A, V> state;
    V extra;
  };

  template <class V>
  DIMWISE_INLINE Cursor<V> resume(const StateOf<A, V>& before) const {
    return {before, V(0)};
  }
  template <class V>
  DIMWISE_INLINE void step(Cursor<V>& cursor, const V& x, const V& extra) const {
    this->add(cursor.state, x), cursor.extra = extra;
  }
  template <class V>
  DIMWISE_INLINE void step(Cursor<V>& cursor, const V& x, const V& y, const V& extra) const {
    this->add(cursor.state, x, y), cursor.extra = extra;
  }
  template <int K, class V>
  DIMWISE_INLINE V read(const Cursor<V>& cursor) const {
    return this->template finish<K, V>(cursor.state, cursor.extra);
  }
};

}  // namespace dimwise::DIMWISE_TARGET
