// Reduces terms that are each computed from several operands, over the axes along which the result
// does not move. Nothing is staged: a thread reads its operands straight from memory, at any
// strides and in any dtype. That costs more instructions than the engines for rows and tiles, so
// this one serves the calls that those cannot, such as the gradient of a broadcast argument.
//
// A reducer R has these members, where `at` holds one term's offset in every operand:
//
//   State, empty(), merge(state, other)
//   prepare(at)                what terms share for as long as at[kParameters] stays the same
//   add(state, prepared, at)   takes in one term
//   finish(state, at)          writes the result
//   kResults                   how many results a thread takes, to share one prepare() among them
#pragma once

#include "cuda/collectives.h"
#include "cuda/memory/access.h"
#include "simd/sums.h"

namespace dimwise::DIMWISE_TARGET {

// A base for a reducer that adds up terms, and writes their sum to kResult.
template <class T>
struct SumOfTerms {
  using Lane = ComputeType<T>;
  using State = SumOf<T, Lane>;

  Operand result;

  __device__ __forceinline__ State empty() const { return {}; }
  __device__ __forceinline__ void merge(State& sum, const State& other) const { sum.add(other); }
  __device__ __forceinline__ void finish(const State& sum, const Offsets& at) const {
    write_converted(result, at[kResult], sum.value());
  }
};

// The layout's slices are the threads' first results, and its steps and reduced axes are the terms.
struct StridedTiling {
  Layout layout;
  Teams teams{};
  int64_t slices = 0, terms = 0;
  int64_t strips = 0;  // the teams that it takes to cover the slices once
  int64_t parts = 1;   // how many teams share the terms of each slice
  // A thread's further results lie along this axis, each one `layout.size(folded)` after the last.
  TileAxis folded = kColumns;
  int64_t unfolded_size = 0;

  __attribute__((noinline)) StridedTiling(const Plan& plan, int results)
      : layout(plan, kUnitAxis, {}, -1) {
    Axes kept, reduced;
    for (const Axes* axes : {&plan.kept, &plan.along}) {
      for (int i = 0; i < axes->rank(); ++i)
        ((*axes)[i].stride[kResult] == 0 ? reduced : kept).push((*axes)[i]);
    }
    for (Axes* axes : {&kept, &reduced}) axes->sort(), axes->join();
    terms = reduced.count();
    const Axis steps = reduced.take(0);
    layout = Layout(plan, steps, kept, 0);
    layout.add_reduced(reduced);

    const auto shares_parameters = [&](TileAxis axis) {
      return layout.size(axis) > 1 && layout.axes[axis].stride[kParameters] == 0;
    };
    if (!shares_parameters(kColumns)) folded = kLines;
    unfolded_size = layout.size(folded);
    if (shares_parameters(folded)) layout.axes[folded].size = ceil_div(unfolded_size, results);
    slices = layout.slices();

    // A warp lies along whichever of the columns and the steps is closer together in the input.
    constexpr int kLeastTerms = 4;
    const bool is_across = spacing(layout.axes[kColumns], kInput) < spacing(steps, kInput);
    teams.width_bits = is_across ? ceil_log2(min(layout.size(kColumns), int64_t{kWarp})) : 0;
    teams.depth_bits = min(ceil_log2(terms / kLeastTerms), block_bits() - teams.width_bits);
    strips = ceil_div(slices, teams.width());
    const int64_t most = ceil_div(terms, teams.depth() * tuning().least_share);
    parts = max(min(tuning().enough_blocks / teams.blocks_for(strips), most), int64_t{1});
  }

  // How many results the thread that takes a slice has.
  __device__ __forceinline__ int results_of(int64_t slice) const {
    const int64_t size = layout.size(folded);
    const int64_t first = (folded == kColumns ? slice : slice / layout.size(kColumns)) % size;
    return int(ceil_div(unfolded_size - first, size));
  }
  __device__ __forceinline__ Offsets result_offsets(const Offsets& first, int k) const {
    return moved(first, layout.axes[folded], k * layout.size(folded));
  }
};

template <class R>
struct StridedJob {
  using State = typename R::State;
  using States = State[R::kResults];

  R reducer;
  StridedTiling tiling;
  // Where slices are cut into parts, one launch writes the parts' states, and a second merges them.
  State* partials = nullptr;  // by part, then a thread's result, then slice
  bool merges_parts = false;

  __device__ __forceinline__ State& partial(int64_t part, int k, int64_t slice) const {
    return partials[(part * R::kResults + k) * tiling.slices + slice];
  }

  // The threads of all parts take a slice's terms in turn. A thread with fewer than kResults
  // results repeats its last one, so that no branch comes between the loads.
  __device__ __forceinline__ void add_terms(States& states, const Offsets& first, int count,
                                            int64_t part) const {
    const Layout& layout = tiling.layout;
    const int64_t length = layout.size(kSteps), apart = tiling.parts << tiling.teams.depth_bits;
    int64_t term = (part << tiling.teams.depth_bits) + tiling.teams.along();
    int64_t step = length, prepared_at = -1;
    Offsets at = first;
    decltype(reducer.prepare(at)) prepared{};
    DIMWISE_NO_UNROLL
    for (; term < tiling.terms; term += apart, step += apart) {
      if (step >= length) {
        step = term % length;
        at = moved(layout.reduced_offsets(term / length), layout.axes[kSteps], step);
        at.advance(first, 1);
      }
      if (at[kParameters] != prepared_at)
        prepared = reducer.prepare(at), prepared_at = at[kParameters];
      DIMWISE_UNROLL
      for (int k = 0; k < R::kResults; ++k)
        reducer.add(states[k], prepared, tiling.result_offsets(at, min(k, count - 1)));
      at = moved(at, layout.axes[kSteps], apart);
    }
  }

  __device__ __forceinline__ void add_parts(States& states, int64_t slice) const {
    DIMWISE_PATH("merge strided parts");
    DIMWISE_NO_UNROLL
    for (int64_t part = tiling.teams.along(); part < tiling.parts; part += tiling.teams.depth()) {
      DIMWISE_UNROLL
      for (int k = 0; k < R::kResults; ++k) reducer.merge(states[k], partial(part, k, slice));
    }
  }
};

template <class R>
DIMWISE_KERNEL(1)
reduce_terms(const __grid_constant__ StridedJob<R> job) {
  const StridedTiling& tiling = job.tiling;
  const Teams& teams = tiling.teams;
  const int64_t part = teams.index_in_grid() / tiling.strips;
  const int64_t slice = teams.index_in_grid() % tiling.strips * teams.width() + teams.across();
  const bool exists = slice < tiling.slices && part < (job.merges_parts ? 1 : tiling.parts);
  const int count = exists ? tiling.results_of(slice) : 0;
  const Offsets first = tiling.layout.slice_offsets(exists ? slice : 0);

  typename R::State states[R::kResults];
  DIMWISE_UNROLL
  for (auto& state : states) state = job.reducer.empty();
  if (exists)
    job.merges_parts ? job.add_parts(states, slice) : job.add_terms(states, first, count, part);
  DIMWISE_UNROLL
  for (int k = 0; k < R::kResults; ++k) {
    const auto state = merge_team(job.reducer, states[k], teams);
    if (!exists || teams.along() != 0) continue;
    if (job.partials && !job.merges_parts) {
      job.partial(part, k, slice) = state;
    } else if (k < count) {
      job.reducer.finish(state, tiling.result_offsets(first, k));
    }
  }
}

template <class R>
void reduce_strided(const R& reducer, const Plan& plan, Context& context) {
  using State = typename R::State;
  StridedJob<R> job{reducer, {plan, R::kResults}};
  const StridedTiling& tiling = job.tiling;
  const auto launch_teams = [&](int64_t teams) {
    launch(reduce_terms<R>, tiling.teams.blocks_for(teams),
           exchanged_states(tiling.teams) * int{sizeof(State)}, job, context.stream());
  };
  if (tiling.parts > 1) {
    job.partials = static_cast<State*>(
        context.scratch(tiling.parts * R::kResults * tiling.slices * sizeof(State)));
    launch_teams(tiling.parts * tiling.strips);
    job.merges_parts = true;
  }
  launch_teams(tiling.strips);
}

}  // namespace dimwise::DIMWISE_TARGET
