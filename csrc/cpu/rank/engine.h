// The entry points of the CPU's rank engine.
//
//   ranker.h      ranks an array of keys, without sorting them
//   lines.h       stages a panel of lines as keys, and writes their results
//   groups.cpp    whole lines and groups          windows.cpp   sliding windows
#pragma once

#include "core/select.h"

namespace dimwise::DIMWISE_TARGET {

// `order` is null, or has the step at each position of the segments.
void rank_in_groups(const RankRule& rule, const Segments& segments, const int64_t* order,
                    double filler, const Plan& plan, Context& context);

// If `ranges` has any, they take the place of the window.
void rank_in_windows(const RankRule& rule, const WindowBounds& window, const StepRanges& ranges,
                     const Plan& plan, Context& context);

}  // namespace dimwise::DIMWISE_TARGET
