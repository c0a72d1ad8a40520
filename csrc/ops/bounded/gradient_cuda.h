// The whole gradient of windows with bounds on a GPU, in three launches. The first builds the tree
// of the inputs. In the second, a block finds the slopes and centres of a region for each term,
// builds their trees, and transposes the region's bounds. The third sums the terms of each element.
#pragma once

#include "core/segments.h"
#include "cuda/bounded/engine.h"
#include "ops/moving/accumulator.h"
#include "ops/moving/gradient.h"

namespace dimwise::DIMWISE_TARGET {

// What the second launch leaves for the third.
template <class Terms>
struct BoundedTerms {
  using Sums = GradientOf<Terms>;
  static constexpr int kArrays = count_of<typename Sums::Inputs>;

  BoundedGradientCall call;
  double* arrays;  // For each term, the slopes and any centres, with a row for each step.
  StateOf<Sums>* totals;
  int64_t* transposed;  // the starts, and then the ends

  __device__ __forceinline__ StatisticSpec spec(int k) const {
    StatisticSpec own = call.spec;
    own.term = call.terms[k];
    return own;
  }
  // The line of a term's gradient pass. It still has the call's own results.
  __device__ __forceinline__ BoundedLine line(const BoundedGrid& grid, int64_t slice, int k) const {
    BoundedLine own = grid.line(slice, totals + k * grid.tree.nodes() * grid.slices);
    own.extra = own.inputs[call.terms[k].reads_other];
    for (int i = 0; i < kArrays; ++i) {
      double* const rows = arrays + (k * kArrays + i) * grid.ranges.length * grid.slices;
      own.inputs[i] = {rows + slice, grid.slices, false};
    }
    return own;
  }
};

template <class Slopes, class Terms>
struct BoundedSlopesJob {
  BoundedJob<Slopes> inputs;
  BoundedTerms<Terms> terms;
};

template <class Slopes, class Terms>
DIMWISE_KERNEL(1)
find_bounded_slopes(const __grid_constant__ BoundedSlopesJob<Slopes, Terms> job) {
  DIMWISE_PATH("the slopes of windows with bounds");
  const BoundedGrid& grid = job.inputs.grid;
  const StepRanges& ranges = grid.ranges;
  const BoundedGrid::Place region = grid.region();
  // The results that cover a step follow those that have ended by it, and end with the last that
  // has started by it.
  for (int64_t k = region.first + region.along; region.slice == 0 && k < region.last;
       k += region.depth) {
    for (int side = 0; side < 2; ++side) {
      const int64_t* const edges = side == 0 ? ranges.ends : ranges.starts;
      job.terms.transposed[side * ranges.length + k] =
          by_bisection(0, ranges.length, [&](int64_t t) { return edges[t] <= k; });
    }
  }

  const int64_t share = ceil_div(region.last - region.first, region.depth);
  const int64_t first = region.first + region.along * share;
  DIMWISE_NO_UNROLL
  for (int k = 0; k < job.terms.call.term_count; ++k) {
    const BoundedLine of_term = job.terms.line(grid, region.slice, k);
    BoundedLine line = grid.line(region.slice, job.inputs.totals);
    line.results[0] = of_term.inputs[0], line.results[1] = of_term.inputs[1];
    const BoundedLoops<Slopes, double> loops({{job.terms.spec(k)}}, line, grid.tree);
    grid.give_results(loops, ranges, first, min(first + share, region.last));
    __syncthreads();
    grid.total_region(
        BoundedLoops<GradientOf<Terms>, double>({job.terms.spec(k)}, of_term, grid.tree), region);
  }
}

template <class Terms>
struct BoundedSumsJob {
  BoundedGrid grid;
  BoundedTerms<Terms> terms;
};

template <class Terms>
DIMWISE_KERNEL(1)
sum_bounded_terms(const __grid_constant__ BoundedSumsJob<Terms> job) {
  const BoundedGrid& grid = job.grid;
  const auto [slice, first, last, along, depth] = grid.span();
  const int64_t length = grid.ranges.length;
  const StepRanges transposed{job.terms.transposed, job.terms.transposed + length, length, length};
  double sums[BoundedGrid::kSpan]{}, term[BoundedGrid::kSpan];
  DIMWISE_NO_UNROLL
  for (int k = 0; k < job.terms.call.term_count; ++k) {
    BoundedLine line = job.terms.line(grid, slice, k);
    line.results[0] = {term, 1, false, DType::Double, first};
    const BoundedLoops<GradientOf<Terms>, double> loops({job.terms.spec(k)}, line, grid.tree);
    grid.give_results(loops, transposed, first, last);
    for (int64_t i = 0; i < last - first; ++i) sums[i] += term[i];
  }
  const BoundedLine line = grid.line(slice, job.terms.totals);
  for (int64_t k = first; k < last; ++k) {
    double sum = sums[k - first];
    for (const BoundedLine::Series& input : line.inputs) {  // A pair counts only if it is whole.
      if (input.data)
        at_step<double>(input, k, [&](auto* x) { sum = keep_if(is_number(*x), sum); });
    }
    at_step<double>(line.results[0], k, [&](auto* to) { write_lanes(to, sum); });
  }
}

template <class Terms, class Slopes>
void differentiate_bounded(const Slopes& slopes, const BoundedGradientCall& call, const Plan& plan,
                           Context& context) {
  const BoundedGrid grid(call.ranges, plan);
  const int64_t arrays = call.term_count * BoundedTerms<Terms>::kArrays,
                length = call.ranges.length;
  const BoundedTerms<Terms> terms{
      call, static_cast<double*>(context.scratch(arrays * length * grid.slices * sizeof(double))),
      grid.new_totals<StateOf<GradientOf<Terms>>>(context, call.term_count),
      static_cast<int64_t*>(context.scratch(2 * length * sizeof(int64_t)))};
  launch(find_bounded_slopes<Slopes, Terms>, grid.blocks_of_regions(), 0,
         BoundedSlopesJob<Slopes, Terms>{with_totals(slopes, grid, context), terms},
         context.stream());
  launch(sum_bounded_terms<Terms>, grid.blocks_of_spans(), 0, BoundedSumsJob<Terms>{grid, terms},
         context.stream());
}

inline void differentiate_bounded(const BoundedGradientCall& call, const Plan& plan,
                                  Context& context) {
  with_state_kind(call.spec.statistic, [&]<class Kind>(Kind /*tag*/) {
    if constexpr (is_needed(Kind::kState, kRolling, Pass::Slopes)) {
      Kind::template with_summary<kRolling, Pass::Slopes, double>(call.spec, [&]<class S, class>() {
        differentiate_bounded<TermsFor<Kind::kState>>(SlopesOf<S, double, true>{{call.spec}}, call,
                                                      plan, context);
      });
    } else {
      no_kernel();
    }
  });
}

}  // namespace dimwise::DIMWISE_TARGET
