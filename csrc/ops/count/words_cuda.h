// Lets the GPU count one-byte elements eight at a time, by rewriting a plan of bytes as a plan of
// 64-bit words. The CPU's reduce engine does this by itself.
#pragma once

#include "ops/count/accumulator.h"

namespace dimwise::DIMWISE_TARGET {

struct CountInWords : Count<uint8_t> {
  using Inputs = Types<uint64_t>;
  static constexpr bool kIsCommon = true;

  template <class Block>
  DIMWISE_INLINE void add_block(State<uint64_t>& state, const Block& block) const {
    add_words(state, block);
  }
};

// Rewrites the plan to read words along the fastest reduced axis. Returns false unless all words
// are whole and aligned, and the plan must then be discarded. A count is exact, so the method may
// depend on the address without changing the result.
inline bool join_bytes(Plan& plan, DType dtype) {
  Operand& input = plan.operands[kInput];
  const bool reads_elements = plan.phase == Phase::Whole || plan.phase == Phase::Summarise;
  if (!reads_elements || !is_native(input, dtype) || plan.along[0].stride[kInput] != 1)
    return false;
  Axis& steps = plan.along[0];
  steps.stride.of[kInput] = 8;
  auto alignment_bits = uintptr_t(input.data) | uintptr_t(steps.size);
  for (Axes* axes : {&plan.kept, &plan.along}) {
    for (int i = 0; i < axes->rank(); ++i) {
      int64_t& stride = (*axes)[i].stride.of[kInput];
      alignment_bits |= uintptr_t(stride);
      stride /= 8;
    }
  }
  steps.size /= 8;
  input.dtype = DType::UInt64;
  return alignment_bits % 8 == 0;
}

}  // namespace dimwise::DIMWISE_TARGET
