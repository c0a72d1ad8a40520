// The rules for `weights` and `aweights` that several ops and their derivatives share.
#pragma once

#include "glue/call/arguments.h"

namespace dimwise {

// 1-D weights that fit the only reduced dim run along it, as in np.average, so this returns a view
// of them that lies along that dim. It returns any other weights as they are. It raises if 1-D
// weights fit both a reduced dim and a last dim that is kept.
Tensor aligned_weights(const char* op, const Tensor& self, const DimMask& along,
                       const char* argument, const Tensor& weights);

// Checks the weights against the input, adds them to `meta`, and returns aligned_weights().
Tensor add_weights(Meta& meta, const DimMask& along, const char* argument, const Tensor& weights);

// Raises if a weight on the CPU is negative. On a GPU it asserts on the device, so that the host
// need not wait.
void check_not_negative(const char* op, const char* argument, const Tensor& weights);

// Whether these are integers that a float32 holds, such as a mask of 0 and 1, and are so few beside
// `elements` that looking costs little. A GPU is not asked.
bool are_small_integers(const Tensor& weights, int64_t elements);

// Returns how far from 1 the sum of normalised weights of this dtype may be through rounding alone.
double rounding_of_weights(at::ScalarType dtype);

// Returns a view of the weights that has the input's rank, and is expanded to the input's sizes
// along the reduced dims.
Tensor filling_slices(const Tensor& weights, at::SymIntArrayRef input, const DimMask& along);

}  // namespace dimwise
