// Integrals by the trapezoid rule.
#pragma once

#include "core/context.h"

namespace dimwise {

// A scan over intervals. Its input is the value at the end of each, and its initial value the one
// at the start of the first.
struct TrapezoidCall {
  DType dtype;
  bool has_widths;    // halved, as a second input; complex numbers always have them
  double half_width;  // if it has none
};

// On a GPU, a running integral or one of its gradients. See intervals.h.
struct IntervalScanCall {
  // The points at the two ends of each interval, and for an integral each line's first value.
  static constexpr Slot kStarts = input_slot(1), kEnds = input_slot(4), kFirst = input_slot(2);
  // What those points are. 64-bit integer coordinates come as float64 of the same bits, so that
  // they are subtracted exactly. The gradient of the coordinates reads the values.
  enum class Points : uint8_t { Unread, Coordinates, SignedBits, UnsignedBits, Values };

  DType dtype;
  bool is_gradient;
  Points points;
  double half_width;  // if they are unread
  // The gradient is one for each interval, summed over the lines that share it. The plan is then
  // that of a scan's adjoint, whose inputs are the ends and the starts. See terms_cuda.h.
  bool sums_shares = false;
};

// On a GPU, the gradient of the values or the coordinates, summed over the lines that share them.
// kInput holds the values, and kPositions numbers the dim.
struct PointSharesCall {
  static constexpr Slot kAreas = input_slot(1);  // the gradient of each interval's area
  static constexpr Slot kCoordinates = input_slot(3);

  DType dtype;
  bool of_coordinates;
  bool has_shares;  // kAreas holds each interval's share already.
  double width;     // if there are no coordinates
};

// A whole integral of real values with even steps, as a reduction of all but the first and the
// last.
struct EvenTrapezoidCall {
  static constexpr Slot kEnds = input_slot(2);  // for each line, the mean of those two

  DType dtype;
  double width;
};

// The two calls that multiply each value, or the incoming gradient, by the half widths of the
// intervals beside it. Without kCoordinates, all intervals have the same.
struct Widths {
  static constexpr Slot kCoordinates = input_slot(1);

  DType dtype;
  double half_width;
};

// A whole integral on a GPU, as one reduction. The offset of a line's first coordinate
// times the line's length fits an int64.
struct TrapezoidSumCall {
  Widths widths;
};

// The gradient of a whole integral's values. kInput is the integral's, expanded.
struct TrapezoidAdjointCall {
  Widths widths;
};

}  // namespace dimwise
