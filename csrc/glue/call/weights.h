// The rules for `weights` and `aweights` that several ops and their derivatives share.
#pragma once

#include "glue/call/arguments.h"

namespace dimwise {

// Checks them against the input, and warns if they seem to be meant for another dim.
void add_weights(Meta& meta, const DimSet& along, const char* argument, const Tensor& weights);

// Where their values are at hand: on the CPU, and not while tracing.
void check_aweights(const char* op, const Tensor& aweights);

// How far from 1 the sum of normalised weights of this dtype can be taken to be.
double rounding_of_weights(at::ScalarType dtype);

// A view with self's dims, and with self's sizes in those that are reduced.
Tensor filling_slices(const Tensor& weights, at::SymIntArrayRef input, const DimSet& along);

}  // namespace dimwise
