// Numbers the slices of a selection's plan, and finds where each lies in the operands.
#pragma once

#include "cuda/tiling.h"

namespace dimwise::DIMWISE_TARGET::selection {

struct Slices {
  Layout layout;
  int64_t slices;

  // The strides of `lead` decide which axis is the columns.
  __attribute__((noinline)) Slices(const Plan& plan, Slot lead)
      : layout(plan, plan.along[0], plan.kept, plan.kept.faster_than(plan.along[0], lead)),
        slices(layout.slices()) {
    Axes slower = plan.along;
    slower.take(0);
    layout.add_reduced(slower);
  }

  DIMWISE_INLINE int64_t columns() const { return layout.size(kColumns); }
  DIMWISE_INLINE int64_t step_stride(Slot slot) const { return layout.axes[kSteps].stride[slot]; }

  // Most plans have one axis of slices, which needs no division.
  __device__ __forceinline__ Offsets offsets_of(int64_t slice) const {
    if (slices == layout.size(kColumns)) return moved({}, layout.axes[kColumns], slice);
    if (slices == layout.size(kLines)) return moved({}, layout.axes[kLines], slice);
    return offsets_across_axes(slice);
  }

  struct Item {
    int64_t slice, index;
  };
  // Numbers `count` items of each slice in their order in memory: by column, then by their index,
  // and then by line. A number past the last item gives a slice past the last.
  __device__ __forceinline__ Item item(int64_t number, int64_t count) const {
    if (count == 1) return {number, 0};
    const int64_t row = columns() == 1 ? number : number / columns(), line = row / count;
    return {number - (row - line) * columns(), row - line * count};
  }

 private:
  __device__ __attribute__((noinline)) Offsets offsets_across_axes(int64_t slice) const {
    return layout.slice_offsets(slice);
  }
};

}  // namespace dimwise::DIMWISE_TARGET::selection
