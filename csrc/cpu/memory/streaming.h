// A result that is too large to stay in the cache is written past it. The lines that it overwrites
// then need not be read first, which spares a third of a copy's traffic.
#pragma once

#include "cpu/memory/box.h"

namespace dimwise::DIMWISE_TARGET {

bool outgrows_cache(const Plan& plan, Slot slot);

inline constexpr int64_t kMostStreamed = 32 << 10;  // bytes at a time, to be rearranged in L1

bool can_stream(const View& to, const Box& box);
// Like copy(), for a box that can_stream(). `room` is for elements that have to be rearranged.
void stream(const View& to, const View& from, const Box& box, char (&room)[kMostStreamed],
            Lookahead* ahead);
// A thread that has streamed calls this before its work counts as done.
void finish_streaming();

}  // namespace dimwise::DIMWISE_TARGET
