// The first derivative of a scan, as one kernel computes it on a GPU.
//
// The forward scan saves a checkpoint before every kCheckpointSteps-th step: the one or two float64
// numbers from which it can resume there. Backward scans each tile again from its checkpoint, and
// then runs the transposed scan over it. Checkpoints depend on no tiling or stride, so their shape
// follows from the input's, and they stay valid if vmap or a hook changes the layout.
//
// An adjoint derives from the scan's accumulator (core/accumulator.h), and adds the following. `x`
// stands for an element of each of the accumulator's one or two inputs.
//
//   Record                         what the way back needs to know of a step; all zeros for an
//                                  element that gets no gradient
//   restored(numbers)              the state that a checkpoint stands for
//   total(count, x...)             the state of some steps, where each x is a function of the step
//   resume<Lane>(state)            a cursor, which it must have even if the accumulator has none
//   record(cursor, x...)           takes a step, and gives its Record
//   needs_records()                false if this call can leave out the forward scan
//   transpose                      the accumulator that runs the other way. It has total(count,
//                                  grad, factor), and step(cursor, grad, factor), which gives the
//                                  gradient of the step's result through all later results
//   factor(record, x...)           the derivative of a step's result by the one before it
//   gradient(sum, record, x...)    the gradient of the first input, from what step() gave
//   second_gradient(sum, record)   the same for the second input, if there is one
#pragma once

#include <optional>

#include "core/plan.h"

namespace dimwise {

inline constexpr int kCheckpointSteps = 64;

// In the forward scan's plan. Its stride along the dim leads from each number to the next.
inline constexpr Slot kSavedCheckpoints = output_slot(1);

// An adjoint's plan has the scan's inputs in their own slots, and its gradients in the first two
// output slots. The second gradient is summed along the axes on which its stride is 0.
struct ScanAdjointOptions {
  static constexpr Slot kGrad = input_slot(2);
  // Laid out as kSavedCheckpoints. A line that needs only its first may have that in any dtype.
  // Without any, the line starts from nothing.
  static constexpr Slot kCheckpoints = input_slot(3);

  bool exclusive = false;
  bool skips_nan = false;
  std::optional<DType> rounds_to{};  // a `dtype=` that loses digits of the first input
  // Optional: for each line, the gradient of the value that it starts from. It shares the strides
  // of kCheckpoints, since a plan has no slot left for it.
  Operand initial_gradient{};
};

}  // namespace dimwise
