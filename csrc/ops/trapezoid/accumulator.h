// The accumulators of the trapezoid rule. They take values and the widths of the intervals between
// them, and give the area under the values, either so far or over the whole line.
#pragma once

#include "ops/sum/accumulator.h"

namespace dimwise::DIMWISE_TARGET {

// A scan over intervals. Each step takes the value at an interval's end, and adds
// (previous value + value) * half the width.
template <class T, bool HasWidths>
struct Trapezoids {
  using Lane = ComputeType<T>;
  using Inputs = std::conditional_t<HasWidths, Types<T, Lane>, Types<T>>;
  using Outputs = Types<T>;
  using SliceInput = Lane;
  static constexpr bool kOrdered = true;

  template <class V>
  struct Cursor {
    V last;
    SumOf<T, V> area;
  };
  // A stretch does not know the value at the start of its first interval, and counts it as 0.
  // merge() adds the missing term, which is that value times `first_half_width`.
  template <class V>
  struct State {
    Cursor<V> end;
    V first_half_width;
    Component<V> has_any;
  };

  double half_width;

  template <class V>
  DIMWISE_INLINE State<V> empty() const {
    return {};
  }
  DIMWISE_INLINE State<Lane> starting_at(const Lane& value) const { return {{value, {}}, {}, 1}; }

  template <class V>
  DIMWISE_INLINE void add(State<V>& state, const V& y) const {
    add(state, y, constant<V>(half_width));
  }
  template <class V>
  DIMWISE_INLINE void add(State<V>& state, const V& y, const V& half) const {
    state.first_half_width = select(is_zero(state.has_any), half, state.first_half_width);
    state.has_any = Component<V>(1);
    step(state.end, y, half);
  }
  template <class V>
  DIMWISE_INLINE void merge(State<V>& state, const State<V>& later) const {
    const auto is_first = is_zero(state.has_any), is_last = is_zero(later.has_any);
    state.end.area.add(zero_if(is_first | is_last, state.end.last * later.first_half_width));
    state.end.area.add(later.end.area);
    state.end.last = select(is_last, state.end.last, later.end.last);
    state.first_half_width = select(is_first, later.first_half_width, state.first_half_width);
    state.has_any = max(state.has_any, later.has_any);
  }

  template <class V>
  DIMWISE_INLINE Cursor<V> resume(const State<V>& before) const {
    return before.end;
  }
  template <class V>
  DIMWISE_INLINE void step(Cursor<V>& cursor, const V& y) const {
    step(cursor, y, constant<V>(half_width));
  }
  template <class V>
  DIMWISE_INLINE void step(Cursor<V>& cursor, const V& y, const V& half) const {
    cursor.area.add((cursor.last + y) * half);
    cursor.last = y;
  }
  template <int, class V>
  DIMWISE_INLINE V read(const Cursor<V>& cursor) const {
    return cursor.area.value();
  }
};

// With even steps, a whole integral is width * (the sum of the inner values + the mean of the two
// end values). That mean comes as the SliceInput.
template <class T>
struct EvenTrapezoids : Sum<T> {
  using SliceInput = double;
  using Sum<T>::finish;

  double width;

  template <int, class V>
  DIMWISE_INLINE V finish(const StateOf<Sum<T>, V>& state, const V& ends) const {
    return (Sum<T>::template finish<0, V>(state) + ends) * width;
  }
};

// An interval's area is in every result from its own on. So going back, a point gets half the width
// times the running sum of the results' gradients, both before and after the interval that it ends.
template <class T>
struct EvenIntegralGradient {
  using Inputs = Types<T>;
  using Outputs = Types<T>;
  using Lane = double;
  static constexpr bool kOrdered = false;
  template <class V>
  using State = SumOf<T, V>;
  template <class V>
  struct Cursor {
    State<V> sum;
    V share, earlier_share;
  };

  double half_width;

  template <class V>
  DIMWISE_INLINE State<V> empty() const {
    return State<V>::of(V(0));
  }
  template <class V>
  DIMWISE_INLINE void add(State<V>& sum, const V& grad) const {
    sum.add(grad);
  }
  template <class Sum>
  DIMWISE_INLINE void merge(Sum& sum, const Sum& later) const {
    sum.add(later);
  }

  template <class V>
  DIMWISE_INLINE Cursor<V> resume(const State<V>& before) const {
    return {before, before.value() * V(half_width), V(0)};
  }
  template <class V>
  DIMWISE_INLINE void step(Cursor<V>& cursor, const V& grad) const {
    cursor.sum.add(grad);
    cursor.earlier_share = cursor.share, cursor.share = cursor.sum.value() * V(half_width);
  }
  template <int, class V>
  DIMWISE_INLINE V read(const Cursor<V>& cursor) const {
    return cursor.share + cursor.earlier_share;
  }
};

}  // namespace dimwise::DIMWISE_TARGET
