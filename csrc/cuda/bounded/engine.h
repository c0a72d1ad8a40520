// The GPU's engine for windows with bounds. core/bounded.h explains the method. A thread gives a
// span of one line's results, and adjacent threads take adjacent lines.
//
// One launch before that builds the tree of totals. The tree stops at a level that still has many
// nodes, and a block builds all that lies under one of them, so no block waits for another.
#pragma once

#include "core/bounded.h"
#include "cuda/layout.h"

namespace dimwise::DIMWISE_TARGET {

// What every kernel of a call knows of its shape. A region is the steps under one top node.
struct BoundedGrid {
  static constexpr int kTile = 32, kSpan = 64;

  Layout layout;
  StepRanges ranges;
  int top = top_level(ranges.length);
  TotalsTree tree{ranges, kTile, top + 1};
  int64_t slices = layout.slices();
  // The lines that a block of regions takes abreast.
  int lanes = top == 1 ? int(tuning().block_threads) / TotalsTree::kFanOut
                       : (layout.size(kColumns) >= 8 ? 8 : 1);

  BoundedGrid(const StepRanges& given, const Plan& plan)
      : layout(plan, plan.along[0], plan.kept, plan.kept.faster_than(plan.along[0], kInput)),
        ranges(given) {}

  int64_t blocks_of_regions() const {
    return ceil_div(ranges.length, TotalsTree::steps_in(top)) * ceil_div(slices, lanes);
  }
  int64_t blocks_of_spans() const {
    return ceil_div(ceil_div(ranges.length, kSpan) * slices, tuning().block_threads);
  }
  // Returns room for the trees of all lines.
  template <class State>
  State* new_totals(Context& context, int copies = 1) const {
    return static_cast<State*>(
        context.scratch(max(copies * tree.nodes() * slices, int64_t{1}) * sizeof(State)));
  }

  // The calling thread's line and steps, which it may share with `depth` others.
  struct Place {
    int64_t slice, first, last;
    int along = 0, depth = 1;
  };
  __device__ __forceinline__ Place region() const {
    const int64_t groups = ceil_div(slices, lanes), steps = TotalsTree::steps_in(top);
    const int64_t slice = blockIdx.x % groups * lanes + threadIdx.x % lanes;
    const int64_t first = blockIdx.x / groups * steps;
    return {min(slice, slices - 1), first,
            slice < slices ? min(first + steps, ranges.length) : first, int(threadIdx.x) / lanes,
            int(blockDim.x) / lanes};
  }
  __device__ __forceinline__ Place span() const {
    const int64_t thread = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
    const int64_t first = thread / slices * kSpan;
    return {thread % slices, first, min(first + kSpan, ranges.length)};
  }
  template <class State>
  __device__ __forceinline__ BoundedLine line(int64_t slice, State* totals) const {
    return BoundedLine::at(layout.operands, layout.slice_offsets(slice), layout.axes[kSteps].stride,
                           {}, totals + slice, slices);
  }

  // The whole block must call this function.
  template <class Loops>
  __device__ __forceinline__ void total_region(const Loops& loops, const Place& region) const {
    DIMWISE_NO_UNROLL
    for (int level = 0; level < tree.levels; ++level) {
      const int64_t steps = TotalsTree::steps_in(level);
      DIMWISE_NO_UNROLL
      for (int64_t i = region.first / steps + region.along; i < region.last / steps;
           i += region.depth)
        loops.total_node(level, i);
      __syncthreads();
    }
  }
  template <class A>
  __device__ __forceinline__ static void give_results(const BoundedLoops<A, double>& loops,
                                                      const StepRanges& own, int64_t first,
                                                      int64_t last) {
    DIMWISE_NO_UNROLL
    for (int64_t k = first; k < last; ++k) {
      if (!own.is_valid(k)) return fail(StepRanges::kRule);
    }
    StateOf<A> suffixes[kTile + 1];
    loops.template give_results<kTile>(own, first, last, suffixes);
  }

 private:
  // A window that spans a line merges all of its top nodes, so they must not be too many.
  static int top_level(int64_t length) {
    int level = 1;
    while (length / TotalsTree::steps_in(level) > (level == 1 ? 64 : 512)) ++level;
    return level;
  }
};

template <Slides A>
struct BoundedJob {
  BoundedGrid grid;
  A accumulator;
  StateOf<A>* totals;

  __device__ __forceinline__ BoundedLoops<A, double> loops(int64_t slice) const {
    return {accumulator, grid.line(slice, totals), grid.tree};
  }
};

template <Slides A>
DIMWISE_KERNEL(1)
total_bounded_regions(const __grid_constant__ BoundedJob<A> job) {
  DIMWISE_PATH("the totals of long windows with bounds");
  const BoundedGrid::Place region = job.grid.region();
  job.grid.total_region(job.loops(region.slice), region);
}

template <Slides A>
DIMWISE_KERNEL(1)
give_bounded_results(const __grid_constant__ BoundedJob<A> job) {
  DIMWISE_PATH("windows with bounds");
  const BoundedGrid::Place span = job.grid.span();
  job.grid.give_results(job.loops(span.slice), job.grid.ranges, span.first, span.last);
}

// Returns the job, once the launch that builds its tree is under way.
template <Slides A>
BoundedJob<A> with_totals(const A& accumulator, const BoundedGrid& grid, Context& context) {
  const BoundedJob<A> job{grid, accumulator, grid.new_totals<StateOf<A>>(context)};
  if (grid.tree.levels > 0)
    launch(total_bounded_regions<A>, grid.blocks_of_regions(), 0, job, context.stream());
  return job;
}

template <Slides A>
void slide(const A& accumulator, const StepRanges& ranges, const Plan& plan, Context& context) {
  const BoundedGrid grid(ranges, plan);
  launch(give_bounded_results<A>, grid.blocks_of_spans(), 0,
         with_totals(accumulator, grid, context), context.stream());
}

}  // namespace dimwise::DIMWISE_TARGET
