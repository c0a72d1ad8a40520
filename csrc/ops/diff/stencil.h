// The stencil of diff, which turns Order + 1 consecutive elements into their difference of that
// order. Prepended and appended tensors are read in place, without being concatenated.
#pragma once

#include "core/stencil.h"
#include "ops/diff/call.h"
#include "simd/complex.h"

namespace dimwise::DIMWISE_TARGET {

// The three tensors of a DiffCall, seen as one line.
struct JoinedLine {
  int64_t input_begin, input_end;

  DIMWISE_INLINE explicit JoinedLine(const DiffCall& call)
      : input_begin(call.prepended), input_end(call.prepended + call.length) {}

  DIMWISE_INLINE Tap locate(int64_t i) const {
    if (i < input_begin) return {DiffCall::kPrepended, i};
    if (i < input_end) return {kInput, i - input_begin};
    return {DiffCall::kAppended, i - input_end};
  }
  // The position at which the tensor that holds position i ends.
  DIMWISE_INLINE int64_t part_end(int64_t i) const {
    if (i < input_begin) return input_begin;
    return i < input_end ? input_end : INT64_MAX;
  }
};

template <class T, class V>
DIMWISE_INLINE V subtract(const V& later, const V& earlier) {
  if constexpr (std::is_same_v<T, Bool>) {
    return V(later ^ earlier);
  } else {
    return V(later - earlier);
  }
}

// repeated_diff() works a window at a time, and rereads `order` elements at each boundary. So a
// window has at least this many times `order` results.
inline constexpr int64_t kWindowToOrder = 4;

// The type of repeated_diff()'s buffers, which keeps differences of T exact or nearly so.
template <class T>
using DiffElement = std::conditional_t<is_real<T> || is_complex<T>, ComputeType<T>, T>;

// The type that the stencil computes in. Integers become unsigned, so that overflow wraps.
template <class T, int Order>
constexpr auto diff_lane() {
  if constexpr (std::is_same_v<T, Bool>) {
    return uint8_t{};
  } else if constexpr (std::is_integral_v<T>) {
    return std::make_unsigned_t<T>{};
  } else if constexpr (Order == 1 && is_one_of<T, Half, BFloat16, float>) {
    return float{};  // A single subtraction gains no accuracy from float64.
  } else {
    return ComputeType<T>{};
  }
}

// Subtracts repeatedly, which is exact wherever the lower differences are representable, as on
// polynomials. A sum with binomial weights would round its large products.
template <class T, int Order>
struct Diff {
  using Element = T;
  using Lane = decltype(diff_lane<T, Order>());
  using Result = T;
  using Side = None;
  static constexpr int kTaps = Order + 1;

  JoinedLine line;
  bool negated = false;  // Reading the taps backwards negates a difference of odd order.

  DIMWISE_INLINE Tap tap(int64_t i, int k) const {
    return line.locate(i + (negated ? Order - k : k));
  }
  DIMWISE_INLINE int64_t piece_end(int64_t i) const {
    int64_t end = INT64_MAX;
    DIMWISE_UNROLL
    for (int k = 0; k < kTaps; ++k) end = min(end, line.part_end(i + k) - k);
    return end;
  }

  template <class V>
  DIMWISE_INLINE V apply(int64_t /*i*/, V (&x)[kTaps]) const {
    DIMWISE_UNROLL
    for (int left = Order; left > 0; --left) {
      DIMWISE_UNROLL
      for (int k = 0; k < left; ++k) x[k] = subtract<T>(x[k + 1], x[k]);
    }
    return x[0];
  }

  // Lets consecutive results share their work (see HasTrail). Without it, a GPU would convert each
  // narrow float to float64 once for each tap, and repeat most subtractions.
  struct Trail {
    Lane last[Order];  // the latest difference of each order below Order
  };
  DIMWISE_INLINE bool can_step() const { return !negated; }
  DIMWISE_INLINE Lane step(Trail& trail, Lane x) const
    requires(Order > 1 && sums_runs_in_float<T>)
  {
    DIMWISE_UNROLL
    for (Lane& last : trail.last) {
      const Lane difference = x - last;
      last = x, x = difference;
    }
    return x;
  }
};

}  // namespace dimwise::DIMWISE_TARGET
