// Includes the engines of the device that a family's kernel.cpp is being compiled for. Each device
// has the same entry points:
//
//   reduce(accumulator, plan, context)
//   scan(accumulator, options, plan, context)
//   apply(stencil or map, plan, context)
//
// and those of core/group.h. Only rolling needs the window engine, and includes it by itself.
#pragma once

#ifdef DIMWISE_GPU
#include "cuda/group/engine.h"
#include "cuda/map/engine.h"
#include "cuda/reduce/engine.h"
#include "cuda/scan/engine.h"
#include "cuda/stencil/engine.h"
#else
#include "cpu/group/engine.h"
#include "cpu/map/engine.h"
#include "cpu/reduce/engine.h"
#include "cpu/scan/engine.h"
#include "cpu/stencil/engine.h"
#endif

namespace dimwise::DIMWISE_TARGET {

inline constexpr bool kHasVectors = !kOnGpu;

// A list of types for with_wide_type(). An x86 without F16C converts 16-bit floats one by one, so
// there a loop of their own would be no faster than staging them.
#if defined(__x86_64__) && !defined(__F16C__) && !defined(DIMWISE_GPU)
template <class... T>
using HalvesAnd = Types<T...>;
#else
template <class... T>
using HalvesAnd = Types<Half, BFloat16, T...>;
#endif

// For a call that only adds and subtracts: treats complex numbers as pairs of reals, which fill
// vectors.
template <class Call, class F>
void with_complex_as_real(Call call, Plan plan, const F& f) {
  if (kHasVectors && plan.phase == Phase::Whole) plan.split_complex(call.dtype);
  f(call, plan);
}

}  // namespace dimwise::DIMWISE_TARGET
