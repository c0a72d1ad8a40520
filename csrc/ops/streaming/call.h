// The state of a dimwise.Moments, and merging more data into it.
#pragma once

#include "core/context.h"

namespace dimwise {

// The plan's one kept axis has the slices, and its other axis their words.
//
// kInput and kResult are stored states, whose slices are adjacent. Their words are float64: the
// count; a unit, which is a power of two, or 0 for no data; a pivot, in units; and for each power
// up to the order, the sum of (x / unit - pivot)^power and what its roundings lost. This is a
// stored format.
struct PoolCall {
  static constexpr Slot kMore = input_slot(1);
  static constexpr int words_for(int order) { return 3 + 2 * order; }

  // What kMore holds: stored states too, or those of a VarianceCall or a HigherMomentCall.
  enum class More : uint8_t { Stored, OfFloats, OfDoubles };

  int order;  // 2 or 4
  More more;
};

}  // namespace dimwise
