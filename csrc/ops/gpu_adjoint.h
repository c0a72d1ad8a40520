// Includes the GPU's engine for a scan's gradient, and dispatches the kernels that only a GPU has.
// The CPU differentiates scans in pieces that stay in its cache (glue/autograd/sweep.h), and never
// makes those calls.
#pragma once

#include <stdexcept>

#include "ops/engines.h"

#ifdef DIMWISE_GPU
#include "cuda/scan/adjoint.h"
#endif

namespace dimwise::DIMWISE_TARGET {

// with_wide_type() for WideTypes, which compiles nothing for the CPU.
template <class F>
void with_gpu_type([[maybe_unused]] DType dtype, [[maybe_unused]] const F& f) {
  if constexpr (kOnGpu) {
    with_wide_type(WideTypes{}, dtype, f);
  } else {
    throw std::logic_error("dimwise: the CPU has no kernel for this call");
  }
}

// The reverse, for the few real gradients that are one ordinary scan on the CPU. The tests also run
// a GPU's engines on CPU tensors, so an emulated GPU has these too.
template <class F>
void with_cpu_type([[maybe_unused]] DType dtype, [[maybe_unused]] const F& f) {
#ifdef __CUDACC__
  throw std::logic_error("dimwise: a GPU has no kernel for this call");
#else
  with_wide_type(Types<float, double>{}, dtype, f);
#endif
}

}  // namespace dimwise::DIMWISE_TARGET
