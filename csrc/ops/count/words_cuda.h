// Counting bytes eight at a time, which the CPU's engine does by itself.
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

// Makes words of the bytes along the fastest reduced axis, if they are all whole and aligned. A
// count is exact, so how it is made may follow the address.
inline bool join_bytes(Plan& plan, DType dtype) {
  Operand& input = plan.operands[kInput];
  const bool reads_elements = plan.phase == Phase::Whole || plan.phase == Phase::Summarise;
  if (!reads_elements || !is_native(input, dtype) || plan.along[0].stride[kInput] != 1)
    return false;
  Axis& steps = plan.along[0];
  steps.stride.of[kInput] = 8;
  auto spoilers = uintptr_t(input.data) | uintptr_t(steps.size);
  for (Axes* axes : {&plan.kept, &plan.along}) {
    for (int i = 0; i < axes->rank(); ++i) {
      int64_t& stride = (*axes)[i].stride.of[kInput];
      spoilers |= uintptr_t(stride);
      stride /= 8;
    }
  }
  steps.size /= 8;
  input.dtype = DType::UInt64;
  return spoilers % 8 == 0;
}

}  // namespace dimwise::DIMWISE_TARGET
