// Differences of a line, with what is prepended and appended read in place.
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
  // Where the tensor that holds position i ends.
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

// Repeated differences go a window at a time, and each rereads `order` elements of the next.
inline constexpr int64_t kWindowToOrder = 4;

// The type that keeps differences of T exact, or nearly so, from one order to the next.
template <class T>
using DiffElement = std::conditional_t<is_real<T> || is_complex<T>, ComputeType<T>, T>;

template <class T, int Order>
constexpr auto diff_lane() {
  if constexpr (std::is_same_v<T, Bool>) {
    return uint8_t{};
  } else if constexpr (std::is_integral_v<T>) {
    return std::make_unsigned_t<T>{};
  } else if constexpr (Order == 1 && is_one_of<T, Half, BFloat16, float>) {
    return float{};  // one subtraction rounds once in any type
  } else {
    return ComputeType<T>{};
  }
}

// Repeated subtraction, not binomial weights: it is exact on polynomials.
template <class T, int Order>
struct Diff {
  using Element = T;
  using Lane = decltype(diff_lane<T, Order>());
  using Result = T;
  using Side = None;
  static constexpr int kTaps = Order + 1;

  JoinedLine line;
  bool negated = false;  // which, for an odd order, is to read the taps backwards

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

  // Narrow floats would pay for a conversion of each tap, and for each subtraction many times over.
  struct Trail {
    Lane last[Order];  // of each lower order
  };
  DIMWISE_INLINE bool can_step() const { return !negated; }
  DIMWISE_INLINE Lane step(Trail& trail, Lane x) const
    requires(Order > 1 && has_narrow_runs<T>)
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
