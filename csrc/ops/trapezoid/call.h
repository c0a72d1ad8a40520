// The calls for integrals by the trapezoid rule, and for their gradients.
#pragma once

#include "core/context.h"

namespace dimwise {

// A scan over intervals. Its input is the value at the end of each, and its initial value the one
// at the start of the first.
struct TrapezoidCall {
  DType dtype;
  // If true, a second input holds half of each width. Complex values always have it.
  bool has_widths;
  double half_width;  // used if there are no widths
};

// The gradient of a real running integral of even width, for the points that end its intervals. It
// is a scan of the results' gradient from the last one back, on the CPU.
struct EvenIntegralGradientCall {
  DType dtype;
  double half_width;
};

// Gives a running integral or one of its gradients on a GPU. See intervals.h.
struct IntervalScanCall {
  // The points at the two ends of each interval, and for an integral each line's first value.
  static constexpr Slot kStarts = input_slot(1), kEnds = input_slot(4), kFirst = input_slot(2);
  // Says what kStarts and kEnds hold. 64-bit integer coordinates come as float64 of the same bits,
  // so that the kernel can subtract them exactly. The gradient of the coordinates reads the values.
  enum class Points : uint8_t { Unread, Coordinates, SignedBits, UnsignedBits, Values };

  DType dtype;
  bool is_gradient;
  Points points;
  double half_width;  // used if the points are Unread
  // If true, the result is each interval's share of the gradient, summed over the lines that share
  // the interval. The plan is then that of a scan's adjoint, whose inputs are the ends and the
  // starts. See terms_cuda.h.
  bool sums_shares = false;
};

// Gives the gradient of the values or the coordinates on a GPU, summed over the lines that share
// them. kInput holds the values, and the offset in kPositions is the index along the dim.
struct PointSharesCall {
  static constexpr Slot kAreas = input_slot(1);  // the gradient of each interval's area
  static constexpr Slot kCoordinates = input_slot(3);

  DType dtype;
  bool of_coordinates;
  bool has_shares;  // kAreas holds each interval's share already.
  double width;     // if there are no coordinates
};

// Gives a whole integral of real values with even steps. Its input is all values but the first and
// the last.
struct EvenTrapezoidCall {
  static constexpr Slot kEnds = input_slot(2);  // the mean of each line's first and last values

  DType dtype;
  double width;
};

// What the two calls below share. They multiply each value, or the incoming gradient, by the half
// widths of the intervals on its two sides. Without kCoordinates, every interval has `half_width`.
struct Widths {
  static constexpr Slot kCoordinates = input_slot(1);

  DType dtype;
  double half_width;
};

// Gives a whole integral on a GPU, in one reduction. The offset of a line's first coordinate times
// the line's length must fit an int64; see sum_cuda.h.
struct TrapezoidSumCall {
  Widths widths;
};

// Gives the gradient of a whole integral's values. kInput is the integral's gradient, expanded
// along the dim.
struct TrapezoidAdjointCall {
  Widths widths;
};

}  // namespace dimwise
