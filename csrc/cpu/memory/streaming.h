// Writes staged boxes to a result that is too large for the cache, with non-temporal stores. The
// cache lines that those overwrite need not be read first, which saves a third of a copy's traffic.
#pragma once

#include "cpu/memory/box.h"

namespace dimwise::DIMWISE_TARGET {

// Whether the output in `slot` should be streamed.
bool outgrows_cache(const Plan& plan, Slot slot);

// The most bytes in a streamed box, so that it can be rearranged in L1.
inline constexpr int64_t kMostStreamed = 32 << 10;

bool can_stream(const View& to, const Box& box);
// Like copy(), for a box for which can_stream() is true. `room` is scratch for elements that have
// to be cast or rearranged first.
void stream(const View& to, const View& from, const Box& box, char (&room)[kMostStreamed],
            Prefetcher* ahead);
// A thread that has streamed must call this fence before other threads read its results.
void finish_streaming();

}  // namespace dimwise::DIMWISE_TARGET
