// cumulative_trapezoid and its gradients on a GPU. Each is one scan over the intervals, which reads
// the points at an interval's two ends itself, so that no launch has to prepare the widths.
#pragma once

#include "ops/sum/running.h"
#include "ops/trapezoid/accumulator.h"
#include "ops/trapezoid/call.h"

namespace dimwise::DIMWISE_TARGET {

// Returns the factor of an interval's term: half its width, or its mean height if the points are
// the values.
template <class Lane>
DIMWISE_INLINE Lane interval_factor(const IntervalScanCall& call, const Lane& start,
                                    const Lane& end) {
  using Points = IntervalScanCall::Points;
  if (call.points == Points::Coordinates) return (end - start) * 0.5;
  if (call.points == Points::Values) return (start + end) * 0.5;
  if (call.points == Points::Unread) return constant<Lane>(call.half_width);
  const uint64_t from = to_bits(real(start)), to = to_bits(real(end));
  const bool falls = call.points == Points::SignedBits ? int64_t(to) < int64_t(from) : to < from;
  return constant<Lane>(falls ? double(from - to) * -0.5 : double(to - from) * 0.5);
}

template <class T>
struct TrapezoidsBetweenPoints : Trapezoids<T, true> {
  using Base = Trapezoids<T, true>;
  using Lane = ComputeType<T>;
  using Inputs = Types<T, Lane, Lane>;

  IntervalScanCall call;

  DIMWISE_INLINE void add(StateOf<Base>& state, const Lane& y, const Lane& start,
                          const Lane& end) const {
    Base::add(state, y, interval_factor(call, start, end));
  }
  DIMWISE_INLINE void step(CursorOf<Base>& cursor, const Lane& y, const Lane& start,
                           const Lane& end) const {
    Base::step(cursor, y, interval_factor(call, start, end));
  }
};

// The gradient of a running integral, as a scan from the last interval to the first. An interval's
// share is its factor times the sum of the incoming gradient from that interval on. A value's
// gradient is the sum of the shares on its two sides, and a coordinate's is their difference. Each
// step gives the gradient of the point at its interval's end.
template <class T, bool ReadsPoints>
struct TrapezoidsGradient {
  using Lane = ComputeType<T>;
  using Inputs = std::conditional_t<ReadsPoints, Types<T, Lane, Lane>, Types<T>>;
  using Outputs = Types<T>;
  static constexpr bool kOrdered = true;

  template <class V>
  struct State {
    StateOf<RunningSum<T>> sum;
    Lane last_factor;
    double has_any;
  };
  struct Cursor {
    SumOf<T, Lane> sum;
    Lane share, result;
  };

  IntervalScanCall call;

  template <class V>
  DIMWISE_INLINE State<V> empty() const {
    return {};
  }
  template <class... Points>
    requires(sizeof...(Points) == (ReadsPoints ? 2 : 0))
  DIMWISE_INLINE void add(State<Lane>& state, const Lane& grad, const Points&... points) const {
    RunningSum<T>{}.add(state.sum, grad);
    state.last_factor = factor(points...), state.has_any = 1;
  }
  DIMWISE_INLINE void merge(State<Lane>& state, const State<Lane>& later) const {
    RunningSum<T>{}.merge(state.sum, later.sum);
    if (later.has_any > 0) state.last_factor = later.last_factor, state.has_any = 1;
  }

  template <class V>
  DIMWISE_INLINE Cursor resume(const State<Lane>& before) const {
    const auto sum = RunningSum<T>{}.template resume<Lane>(before.sum).sum;
    return {sum, times_or_zero(sum.value(), before.last_factor), {}};
  }
  template <class... Points>
  DIMWISE_INLINE void step(Cursor& cursor, const Lane& grad, const Points&... points) const {
    const Lane after = closing(cursor);
    cursor.sum.add(grad);
    cursor.share = times_or_zero(cursor.sum.value(), factor(points...));
    cursor.result = cursor.share + after;
  }
  template <int, class V>
  DIMWISE_INLINE V read(const Cursor& cursor) const {
    return cursor.result;
  }
  // Returns what the interval that was last stepped over gives to the point at its start. After the
  // last step, that is the gradient of the line's first point.
  DIMWISE_INLINE Lane closing(const Cursor& cursor) const {
    return call.points == IntervalScanCall::Points::Values ? cursor.share * -1.0 : cursor.share;
  }

 private:
  DIMWISE_INLINE Lane factor() const { return constant<Lane>(call.half_width); }
  DIMWISE_INLINE Lane factor(const Lane& start, const Lane& end) const {
    return conjugate(interval_factor(call, start, end));
  }
};

}  // namespace dimwise::DIMWISE_TARGET
