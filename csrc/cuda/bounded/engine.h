// The GPU's engine for windows with bounds. core/bounded.h explains the method. A thread gives a
// span of one line's results, and adjacent threads take adjacent lines. Each level of the tree of
// totals is a launch before that.
#pragma once

#include "core/bounded.h"
#include "cuda/layout.h"

namespace dimwise::DIMWISE_TARGET {

template <Slides A>
struct BoundedJob {
  static constexpr int kTile = 32, kSpan = 64;

  A accumulator;
  Layout layout;
  StepRanges ranges;
  TotalsTree tree;
  int64_t slices = layout.slices();
  StateOf<A>* totals = nullptr;
  int level = 0;  // the one that total_bounded_nodes() writes

  // The calling thread's node or span, and the loops of its line.
  __device__ __forceinline__ int64_t item() const { return thread() / slices; }
  __device__ __forceinline__ BoundedLoops<A, double> loops() const {
    const int64_t slice = thread() % slices;
    return {
        accumulator,
        BoundedLine::at(layout.operands, layout.slice_offsets(slice), layout.axes[kSteps].stride,
                        {}, totals ? totals + slice : totals, slices),
        tree};
  }

 private:
  __device__ __forceinline__ static int64_t thread() {
    return int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  }
};

template <Slides A>
DIMWISE_KERNEL(1)
total_bounded_nodes(const __grid_constant__ BoundedJob<A> job) {
  DIMWISE_PATH("the totals of long windows with bounds");
  if (job.item() < job.tree.nodes_in(job.level)) job.loops().total_node(job.level, job.item());
}

template <Slides A>
DIMWISE_KERNEL(1)
give_bounded_results(const __grid_constant__ BoundedJob<A> job) {
  DIMWISE_PATH("windows with bounds");
  using Job = BoundedJob<A>;
  const int64_t first = job.item() * Job::kSpan, last = min(first + Job::kSpan, job.ranges.length);
  DIMWISE_NO_UNROLL
  for (int64_t k = first; k < last; ++k) {
    if (!job.ranges.is_valid(k)) return fail(StepRanges::kRule);
  }
  StateOf<A> suffixes[Job::kTile + 1];
  job.loops().template give_results<Job::kTile>(job.ranges, first, last, suffixes);
}

template <Slides A>
void slide(const A& accumulator, const StepRanges& ranges, const Plan& plan, Context& context) {
  using Job = BoundedJob<A>;
  const Axis& steps = plan.along[0];
  Job job{accumulator, Layout(plan, steps, plan.kept, plan.kept.faster_than(steps, kInput)), ranges,
          TotalsTree(ranges, Job::kTile)};
  const auto start = [&](auto kernel, int64_t items) {
    launch(kernel, ceil_div(items * job.slices, tuning().block_threads), 0, job, context.stream());
  };
  if (const int64_t states = job.tree.nodes() * job.slices; states > 0)
    job.totals = static_cast<StateOf<A>*>(context.scratch(states * sizeof(StateOf<A>)));
  for (; job.level < job.tree.levels; ++job.level)
    start(total_bounded_nodes<A>, job.tree.nodes_in(job.level));
  start(give_bounded_results<A>, ceil_div(ranges.length, Job::kSpan));
}

}  // namespace dimwise::DIMWISE_TARGET
