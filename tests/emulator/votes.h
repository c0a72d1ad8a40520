// csrc/cuda/votes.h, on top of the emulator.
#pragma once

#include <bit>

#include "emulator/simt.h"

namespace dimwise::DIMWISE_TARGET {

inline void sync_warp() { simt::sync_warp(); }
inline uint32_t ballot(bool vote) { return simt::ballot(vote); }
inline uint32_t match_any(int value) {
  uint32_t lanes = 0;
  for (int lane = 0; lane < kWarp; ++lane) lanes |= uint32_t{shuffle(value, lane) == value} << lane;
  return lanes;
}

inline int count_bits(uint32_t x) { return std::popcount(x); }
inline int first_lane(uint32_t lanes) { return lanes ? std::countr_zero(lanes) : -1; }
inline int bit_width(uint32_t x) { return int(std::bit_width(x)); }
inline int bit_width(uint64_t x) { return int(std::bit_width(x)); }

}  // namespace dimwise::DIMWISE_TARGET
