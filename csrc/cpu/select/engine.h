// The entry points of the CPU's select engine. A Ranking and a plan go in, and the order statistics
// of each slice, group or window are written to the plan's outputs. The method depends on the
// length:
//
//   tiny      a sorting network, with one slice in each lane                sorting.h
//   short     one thread holds the keys, and bisects on their bits          bisection.h
//   long      all threads narrow a range of keys, in passes over the input  passes.h
//   windows   a sorting network, or a sliding bit set of ranks              windows.cpp
#pragma once

#include "core/select.h"

namespace dimwise::DIMWISE_TARGET {

void select_groups(const Ranking& ranking, const Groups& groups, const Plan& plan,
                   Context& context);
void select_windows(const Ranking& ranking, const WindowBounds& window, const Plan& plan,
                    Context& context);
void select_windows(const Ranking& ranking, const StepRanges& ranges, const Plan& plan,
                    Context& context);

// Writes the gradient of selected values to kResult, which has `length` steps. The plan runs along
// the results and has TapSlots. No result taps an element that is over `reach` steps from it.
void add_taps(int64_t length, int64_t reach, const Plan& plan, Context& context);

}  // namespace dimwise::DIMWISE_TARGET
