// Totals the groups of a tile, for reductions and scans alike.
//
// Each thread totals the last run of its stretch, and the team scans those totals with head flags.
// That gives every thread the state of the group that is open where its stretch begins. Nothing is
// added atomically, and the order of the merges follows from the shapes and the groups alone.
#pragma once

#include "core/saved_state.h"
#include "cuda/group/walk.h"

namespace dimwise::DIMWISE_TARGET::segmented {

// The state of the last group in some positions, and whether that group starts among them.
template <class State>
struct Segment {
  State state;
  int64_t has_head;
};

template <class A>
struct MergesSegments {
  const A& accumulator;

  __device__ __forceinline__ void merge(Segment<StateOf<A>>& segment,
                                        const Segment<StateOf<A>>& later) const {
    later.has_head ? void(segment = later) : accumulator.merge(segment.state, later.state);
  }
};

// A kernel holds four states at once, so only small ones leave it registers for a third block.
template <class A>
inline constexpr int kResidentGroupBlocks = sizeof(StateOf<A>) <= 16 ? kResidentBlocks : 2;

// An accumulator, with the places of its inputs' tiles and of its pieces' states.
template <class A>
struct Totals {
  using Element = ElementOf<A>;
  using Lane = typename A::Lane;
  using State = StateOf<A>;
  static constexpr int kInputs = count_of<typename A::Inputs>;
  static constexpr int kBatch = Lengthy<A> ? 1 : 4;

  A accumulator;
  ScanOptions options{};
  int inputs[kInputs]{};    // offsets in shared memory
  State* pieces = nullptr;  // indexed by part, and then by slice

  // What the accumulator reads at one position.
  struct Row {
    Element x[kInputs];
    int64_t step;
  };

  __device__ __forceinline__ State empty() const { return accumulator.template empty<Lane>(); }
  __device__ __forceinline__ Lane as_lane(const Element& x) const {
    return convert<Lane>(scanned<A>(options, x));
  }
  __device__ __forceinline__ State& piece(const GroupTiling& tiling, const Place& place,
                                          int part) const {
    return pieces[part * tiling.slices + tiling.slice_of(place)];
  }

  // Fetches the inputs, lets the walk enter their tile meanwhile, and waits for them.
  __device__ __forceinline__ void load(Walk& walk, const Tile& tile) const {
    DIMWISE_UNROLL
    for (int k = 0; k < kInputs; ++k) fetch<Element>(walk.tiling, tile, input_slot(k), inputs[k]);
    walk.enter(tile);
    wait_for_tiles();
  }

  // Calls f(i, operands...) for each row of a run.
  template <class F>
  __device__ __forceinline__ void for_rows(const Walk& walk, const Run& run, const F& f) const {
    const auto step_at = walk.steps_of(run);
    const auto read = [&](int i) {
      Row row{{}, ReadsSteps<A> ? step_at(i) : 0};
      DIMWISE_UNROLL
      for (int k = 0; k < kInputs; ++k) row.x[k] = walk.span<Element>(inputs[k], run)[i];
      return row;
    };
    read_ahead<kBatch>(0, run.length(), read, [&](int i, const Row& row) {
      with_operands<A, Lane>([&](int k) { return as_lane(row.x[k]); }, Lane(row.step),
                             [&](const auto&... x) { f(i, x...); });
    });
  }

  __device__ __forceinline__ void add_run(State& state, const Walk& walk, const Run& run) const {
    const auto x = walk.span<Element>(inputs[0], run),
               y = walk.span<Element>(inputs[kInputs - 1], run);
    const auto step_at = walk.steps_of(run);
    const auto block = block_of(
        run.length(), [&](int i) { return as_lane(x[i]); },
        [&](int i) { return ReadsSteps<A> ? Lane(step_at(i)) : as_lane(y[i]); }, NoPrefetch{}, {});
    if constexpr (AddsBlocks<A>) {
      accumulator.add_block(state, block);
    } else {
      add_rows(accumulator, state, block, [&] {
        for_rows(walk, run, [&](int, const auto&... x) { add_briefly(accumulator, state, x...); });
      });
    }
  }

  // Returns the states of the groups that are open at the two ends of the thread's stretch, and
  // advances `carry` past the tile. The whole block must call this function.
  __device__ __forceinline__ Prefixes<State> scan_stretches(const Walk& walk, State& carry) const {
    const bool has_rows = walk.begin < walk.end;
    Segment<State> own{empty(), has_rows && walk.last.opens()}, so_far{carry, 0};
    if (has_rows) add_run(own.state, walk, walk.last);
    const auto found = scan_team(MergesSegments<A>{accumulator}, own, so_far, walk.tiling.teams);
    carry = so_far.state;
    return {found.before.state, found.after.state};
  }

  // Calls f(group, state) for each group that has its last position in the stretch, or its last
  // before `limit`. `ends` is from scan_stretches().
  template <class F>
  __device__ __forceinline__ void for_totals(const Walk& walk, const Prefixes<State>& ends,
                                             int limit, const F& f) const {
    walk.for_runs([&](const Run& run) {
      const int64_t group = walk.group_of(run);
      if (min(run.leaves, limit) > run.end || !walk.tiling.is_group(group)) return;
      State state = run.end == walk.end ? ends.after : run.opens() ? empty() : ends.before;
      if (run.end < walk.end) add_run(state, walk, run);
      f(group, state);
    });
  }

  // The next two serve a tensor that is itself in parts. `at` is a group's offset in an operand.

  __device__ __forceinline__ void save(const GroupTiling& tiling, int64_t at,
                                       const State& state) const {
    const StateWords words(state);
    DIMWISE_UNROLL
    for (int w = 0; w < words.kCount; ++w)
      *words_at(tiling.layout.operands[kResult], at + w * tiling.groups.layer_stride[kResult]) =
          words.word[w];
  }
  // Merges a group's saved states for the first `depth` parts of the tensor, and then `later`. The
  // function is out of line, since few calls need it.
  __device__ __attribute__((noinline)) State after_saved(const GroupTiling& tiling, Slot slot,
                                                         int64_t at, int64_t depth,
                                                         State later) const {
    State state = empty();
    DIMWISE_NO_UNROLL
    for (int64_t k = 0; k <= depth; ++k) {
      StateWords words(later);
      DIMWISE_UNROLL
      for (int w = 0; w < words.kCount; ++w, at += tiling.groups.layer_stride[slot]) {
        if (k < depth) words.word[w] = *words_at(tiling.layout.operands[slot], at);
      }
      accumulator.merge(state, bit_cast<State>(words));
    }
    return state;
  }
};

// For Phase::Measure: writes the number of words in a state, and whether the steps must be sorted.
template <class A>
void describe_states(const Plan& plan, bool needs_sort) {
  *words_at(plan.operands[kResult], 0) = StateWords<StateOf<A>>::kCount;
  *words_at(plan.operands[kResult], 1) = needs_sort;
}

}  // namespace dimwise::DIMWISE_TARGET::segmented
