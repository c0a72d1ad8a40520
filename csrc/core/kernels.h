// A table with a kernel for each kind of call. There is one table for each instruction set, and one
// for CUDA.
#pragma once

#include "calls.h"  // cmake/families.cmake writes this from each family's call.h.

namespace dimwise {

template <class Call>
struct Kernel {
  void (*run)(const Call&, const Plan&, Context&);
};

template <class List>
struct KernelsFor;

template <class... Call>
struct KernelsFor<Types<Call...>> : Kernel<Call>... {
  template <class Wanted>
  void operator()(const Wanted& call, const Plan& plan, Context& context) const {
    Kernel<Wanted>::run(call, plan, context);
  }
};

using Kernels = KernelsFor<Calls>;

#ifdef DIMWISE_TARGET
namespace DIMWISE_TARGET {
[[gnu::visibility("default")]] extern const Kernels kKernels;
}
#endif

}  // namespace dimwise
