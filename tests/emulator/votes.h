// csrc/cuda/group/votes.h, on top of the emulator.
#pragma once

#include <bit>

#include "emulator/simt.h"

namespace dimwise::DIMWISE_TARGET::segmented {

inline uint32_t ballot(bool vote) { return simt::ballot(vote); }
inline void sync_warp() { simt::sync_warp(); }
inline int count_bits(uint32_t x) { return std::popcount(x); }
inline int bit_width(uint32_t x) { return 32 - std::countl_zero(x); }

}  // namespace dimwise::DIMWISE_TARGET::segmented
