// The three forms of a call: functional, out= and in-place. Each takes what the op's meta function
// found and a function that runs its kernels, and returns or writes the results.
#pragma once

#include <c10/util/FunctionRef.h>

#include "glue/call/meta.h"

namespace dimwise {

// Runs the kernels. The results have the right sizes, and are not empty.
using Impl = c10::function_ref<void(at::TensorList results)>;
// Computes the same results by calling other ops.
using Alternative = c10::function_ref<Results()>;

// Allocates a result on self's device, on huge pages where those help.
Tensor allocate(const ResultSpec& spec, const Tensor& self);

// The functional form. It calls `aten` for tensors that dimwise has no kernels for.
Results compute(const Meta& meta, Impl impl, Alternative aten);

// The out= and in-place forms, which are composites. `impl` writes ordinary tensors directly. If a
// tensor is traced, has a derivative or overlaps an input, `functional` calls the functional op
// through the dispatcher, and its results are copied. So transforms and compilers only ever see the
// functional op.
void compute_into(const Meta& meta, at::TensorList outs, Impl impl, Alternative functional);
void compute_in_place(const Meta& meta, Impl impl, Alternative functional);

// The out= form for a kernel that runs beneath torch's own autograd and version counting. It does
// nothing, and returns false, unless the outs have the results' dtypes and can be written directly.
bool try_to_compute_into(const Meta& meta, at::TensorList outs, Impl impl);

}  // namespace dimwise
