// The rules for `weights` and `aweights` that several ops and their derivatives share.
#pragma once

#include "glue/call/arguments.h"

namespace dimwise {

// 1-D weights that fit the one reduced dim run along it, as in np.average, and come back as a view
// that broadcasts so. Any others come back as they are. Raises if they could as well run along a
// last dim that is kept.
Tensor aligned_weights(const char* op, const Tensor& self, const DimMask& along,
                       const char* argument, const Tensor& weights);

// Checks them against the input, and returns aligned_weights().
Tensor add_weights(Meta& meta, const DimMask& along, const char* argument, const Tensor& weights);

// Raises on the CPU. On a GPU it asserts on the device, so that the host need not wait.
void check_not_negative(const char* op, const char* argument, const Tensor& weights);

// How far from 1 the sum of normalised weights of this dtype can be taken to be.
double rounding_of_weights(at::ScalarType dtype);

// A view with self's dims, and with self's sizes in those that are reduced.
Tensor filling_slices(const Tensor& weights, at::SymIntArrayRef input, const DimMask& along);

}  // namespace dimwise
