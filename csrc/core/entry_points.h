// The entry points of one build of the kernels: an instruction set's, or CUDA's.
#pragma once

#include "core/kernels.h"

namespace dimwise::DIMWISE_TARGET {

void reduce(const ReduceCall& call, const Plan& plan, Context& context);
void scan(const ScanCall& call, const Plan& plan, Context& context);
void diff(const DiffCall& call, const Plan& plan, Context& context);
void gradient(const GradientCall& call, const Plan& plan, Context& context);
void map(const MapCall& call, const Plan& plan, Context& context);

extern const Kernels kKernels;

}  // namespace dimwise::DIMWISE_TARGET
