// The accumulators of cumulative_trapezoid and its gradients on a GPU. Each is one scan over the
// intervals, which reads the points at an interval's two ends itself, so that no launch has to
// prepare the widths.
//
// An interval's area is (y0 + y1) (x1 - x0) / 2. Its derivative by y0 or y1 is half the width, and
// its derivative by x1 or -x0 is the mean height. So the "points" that a scan reads are the
// coordinates x for the integral and for the gradient of y, and the values y for the gradient of x.
#pragma once

#include "ops/sum/running.h"
#include "ops/trapezoid/accumulator.h"
#include "ops/trapezoid/call.h"

namespace dimwise::DIMWISE_TARGET {

// Returns an interval's factor: half its width, or its mean height if the points are the values. If
// the points are Unread, the call has no coordinates and all widths are the same.
template <class Lane>
DIMWISE_INLINE Lane interval_factor(const IntervalScanCall& call, const Lane& start,
                                    const Lane& end) {
  using Points = IntervalScanCall::Points;
  if (call.points == Points::Coordinates) return (end - start) * 0.5;
  if (call.points == Points::Values) return (start + end) * 0.5;
  if (call.points == Points::Unread) return constant<Lane>(call.half_width);
  // The coordinates are 64-bit integers, passed as the bits of float64s. Subtracting the smaller
  // from the larger as unsigned integers cannot overflow, so only the difference is rounded.
  const uint64_t from = to_bits(real(start)), to = to_bits(real(end));
  const bool falls = call.points == Points::SignedBits ? int64_t(to) < int64_t(from) : to < from;
  return constant<Lane>(falls ? double(from - to) * -0.5 : double(to - from) * 0.5);
}

// The running integral. Each step takes the value at an interval's end and the interval's two
// coordinates, and hands Trapezoids the half width that it computes from them.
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
// area is in every result from its own on, so its share of the gradient is its factor times the sum
// of those results' incoming gradients. A value's gradient is the sum of the shares on its two
// sides. A coordinate's is the share of the interval that it ends, minus that of the one that it
// starts.
//
// Each step gives the gradient of the point at its interval's end. A line has one more point than
// it has intervals, and the engine gets the first point's gradient from closing().
template <class T, bool ReadsPoints>
struct TrapezoidsGradient {
  using Lane = ComputeType<T>;
  using Inputs = std::conditional_t<ReadsPoints, Types<T, Lane, Lane>, Types<T>>;
  using Outputs = Types<T>;
  static constexpr bool kOrdered = true;

  // A stretch's first result needs the share of the interval that was scanned just before it. So a
  // state keeps that interval's factor beside the sum of the incoming gradients. `has_any` is 0 for
  // an empty state, which has no factor to pass on in a merge.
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
    // torch's gradient of a complex input takes the conjugate of the derivative.
    return conjugate(interval_factor(call, start, end));
  }
};

}  // namespace dimwise::DIMWISE_TARGET
