// The CPU's select engine. Its method goes by the length of a slice:
//
//   tiny      a sorting network, across the lanes of vectors            sorting.h
//   short     a thread holds its keys, and counts them a bit at a time  bisection.h
//   long      all threads count it in passes                            passes.h
//   windows   a network again, or ranks in a set of bits                windows.cpp
#pragma once

#include "core/select.h"

namespace dimwise::DIMWISE_TARGET {

void select_groups(const Ranking& ranking, const Groups& groups, const Plan& plan,
                   Context& context);
void select_windows(const Ranking& ranking, const WindowBounds& window, const Plan& plan,
                    Context& context);

}  // namespace dimwise::DIMWISE_TARGET
