// A box is a small three-dimensional part of a call, and the unit that the CPU loops work in.
#pragma once

#include "core/plan.h"
#include "math/lanes.h"

namespace dimwise::DIMWISE_TARGET {

// The loops walk the steps in order, with the outer x inner lanes side by side in vectors.
struct Box {
  Offsets corner;
  Axis steps, outer, inner;

  int64_t lanes() const { return outer.size * inner.size; }

  // Up to `count` steps, from step `first`.
  Box slice(int64_t first, int64_t count) const {
    Box part = *this;
    part.corner.advance(steps.stride, first);
    part.steps.size = min(count, steps.size - first);
    return part;
  }
};

// One operand's elements in a box.
struct View {
  Operand operand;  // with `data` at the corner
  int64_t steps, outer, inner;  // strides

  static View of(const Plan& plan, Slot slot, const Box& box) {
    Operand operand = plan.operands[slot];
    operand.data = static_cast<char*>(operand.data) + box.corner[slot] * size_of(operand.dtype);
    return {operand, box.steps.stride[slot], box.outer.stride[slot], box.inner.stride[slot]};
  }
};

// Copies a box, whatever the strides and dtypes. Inputs are cast to `to`'s dtype.
void copy(const View& to, const View& from, const Box& box);

// Asks for the cache lines of a box, if they lie in a few dense runs.
void prefetch(const View& view, const Box& box);

}  // namespace dimwise::DIMWISE_TARGET
