// An op's call forms, made from its meta function and its implementation.
#pragma once

#include <c10/util/FunctionRef.h>

#include "glue/call/meta.h"

namespace dimwise {

// Runs the kernels. The results have the right sizes, and are not empty.
using Impl = c10::function_ref<void(at::TensorList results)>;
// Gets the same results some other way.
using Alternative = c10::function_ref<Results()>;

// A new tensor on self's device, on huge pages where those help.
Tensor allocate(const ResultSpec& spec, const Tensor& self);

// The functional form. `aten` serves the tensors that have no kernels here.
Results compute(const Meta& meta, Impl impl, Alternative aten);

// The out= and in-place forms are composites. Ordinary tensors are written by `impl` directly.
// For the rest (traced, differentiated, overlapping), `functional` calls the dispatcher and its
// results are copied, so transforms and compilers only ever meet the functional op.
void compute_into(const Meta& meta, at::TensorList outs, Impl impl, Alternative functional);
void compute_in_place(const Meta& meta, Impl impl, Alternative functional);

// For a kernel beneath torch's own autograd and version counting. Does nothing, and returns false,
// unless the outs have the results' dtypes and can be written directly.
bool try_to_compute_into(const Meta& meta, at::TensorList outs, Impl impl);

}  // namespace dimwise
