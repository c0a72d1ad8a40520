// The calls to the kernels that take the stored state of a dimwise.Moments. One merges the state of
// more data with it, and the other gives its statistics.
#pragma once

#include "core/context.h"
#include "stats/table.h"

namespace dimwise {

// The plan's one kept axis runs over the slices, and its other axis over the words of a state.
//
// kInput and kResult are stored states, in which each word is contiguous across the slices. Users
// save these, so the format must not change. The words are float64:
//
//   0           the count
//   1           the unit, which is a power of two, or 0 for no data
//   2           the pivot, in units
//   2k+1, 2k+2  the sum of (x / unit - pivot)^k and its rounding error, for k from 1 to the order
struct PoolCall {
  static constexpr Slot kMore = input_slot(1);
  static constexpr int words_for(int order) { return 3 + 2 * order; }

  // What kMore holds: stored states, or the states that a VarianceCall or a HigherMomentCall left
  // for float32 or float64 elements.
  enum class More : uint8_t { Stored, OfFloats, OfDoubles };

  int order;  // 2 or 4
  More more;
};

// Gives a statistic of each slice of the stored state in kInput, whose plan is as above.
struct ReadPoolCall {
  Statistic statistic;  // Mean, Var or Std
  double correction;
};

}  // namespace dimwise
