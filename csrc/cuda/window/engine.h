// The GPU's window engine. A team scans the totals of its threads' stretches, backwards among the
// steps that leave and forwards among those that enter. That gives each thread the core of its own
// stretch, whose suffixes it keeps in registers. Steps that are read again come from the cache.
#pragma once

#include "core/window.h"
#include "cuda/collectives.h"
#include "cuda/memory/access.h"
#include "cuda/window/tiling.h"

namespace dimwise::DIMWISE_TARGET {

// For a scan from the last thread to the first.
template <class A>
struct Mirrored {
  const A& accumulator;

  template <class State>
  __device__ __forceinline__ void merge(State& state, const State& earlier) const {
    state = merged(accumulator, earlier, state);
  }
};

template <Slides A>
struct WindowJob {
  using State = StateOf<A>;
  using Element = ElementOf<A>;
  // As many suffixes as leave a thread registers to work in.
  static constexpr int kStretch = sizeof(State) <= 32 ? 8 : sizeof(State) <= 64 ? 4 : 2;

  A accumulator;
  WindowBounds window;
  WindowTiling tiling;
  bool only_totals;
  State* totals;  // by slice, then tile
  int64_t totals_in_a_line;
  Layout layout;

  __device__ __forceinline__ State empty() const { return accumulator.template empty<double>(); }
  __device__ __forceinline__ int64_t offset(const Offsets& line, Slot slot, int64_t step) const {
    return line[slot] + step * layout.axes[kSteps].stride[slot];
  }
  template <class T>
  __device__ __forceinline__ double read(const Offsets& line, Slot slot, int64_t step) const {
    return read_element<T>(layout.operands[slot], offset(line, slot, step));
  }

  // Calls f with the inputs of a step, if the line has it.
  template <class F>
  __device__ __forceinline__ void with_step(const Offsets& line, int64_t step, const F& f) const {
    if (!window.has(step)) return;
    if constexpr (exists<SecondInputOf<A>>) {
      f(read<Element>(line, kInput, step), read<Element>(line, kSecondInput, step));
    } else {
      f(read<Element>(line, kInput, step));
    }
  }

  __device__ __forceinline__ State total(const Offsets& line, int64_t first, int count) const {
    State state = empty();
    DIMWISE_NO_UNROLL
    for (int k = 0; k < count; ++k)
      with_step(line, first + k, [&](auto... x) { accumulator.add(state, x...); });
    return state;
  }

  __device__ __forceinline__ void write(const Offsets& line, int64_t step,
                                        const State& state) const {
    const auto finish = [&](auto... more) {
      for_outputs<A>([&]<int K>() {
        write_element<OutputOf<A, K>>(layout.operands[output_slot(K)],
                                      offset(line, output_slot(K), step),
                                      accumulator.template finish<K, double>(state, more...));
      });
    };
    if constexpr (exists<StepInputOf<A>>) {
      finish(layout.operands[kExtraInput].data ? read<StepInputOf<A>>(line, kExtraInput, step)
                                               : double(offset(line, kExtraInput, step)));
    } else {
      finish();
    }
  }

  // The results from `first` on, whose windows all have `core`.
  __device__ __forceinline__ void give(const Offsets& line, int64_t first, State core) const {
    State suffixes[kStretch];
    DIMWISE_UNROLL
    for (int k = kStretch - 1; k >= 0; --k) {
      if (k < tiling.stretch)
        with_step(line, first + window.first + k,
                  [&](auto... x) { prepend(accumulator, core, x...); });
      suffixes[k] = core;
    }
    const int count = int(min(layout.size(kSteps) - first, int64_t{tiling.stretch}));
    State prefix = empty();
    DIMWISE_NO_UNROLL
    for (int k = 0; k < count; ++k) {
      if (k > 0)
        with_step(line, first + window.last + k, [&](auto... x) { accumulator.add(prefix, x...); });
      accumulator.join(suffixes[0], prefix);
      write(line, first + k, suffixes[0]);
      DIMWISE_UNROLL
      for (int j = 1; j < kStretch; ++j) suffixes[j - 1] = suffixes[j];  // registers have no index
    }
  }
};

template <Slides A>
DIMWISE_KERNEL(sizeof(StateOf<A>) <= 16   ? kResidentBlocks
               : sizeof(StateOf<A>) <= 64 ? 2
                                          : 1)
slide_tiles(const __grid_constant__ WindowJob<A> job) {
  using State = StateOf<A>;
  const WindowTiling& tiling = job.tiling;
  const Teams& team = tiling.team;
  const Assignment mine = tiling.template assignment<PartOrder::Together>(job.layout, blockIdx.x);
  const Slice slice = tiling.first_slice(mine.box);
  const Offsets line = offsets_of(job.layout, mine.corner, slice);
  const int64_t tile =
      (int64_t{mine.part} * tiling.teams.depth() + tiling.teams.along()) >> team.depth_bits;
  const int64_t first = (tile - (job.only_totals ? tiling.whole : 0)) * tiling.steps();
  const bool is_busy = slice.exists && (job.only_totals ? tile < job.totals_in_a_line
                                                        : first < job.layout.size(kSteps));
  const int stretch = is_busy ? tiling.stretch : 0, skipped = team.along() * tiling.stretch;
  const int64_t own_total = number_of(job.layout, mine, slice) * job.totals_in_a_line + tile;
  const int64_t entering = first + job.window.last + 1, leaving = first + job.window.first;

  // The loose steps of the core, its whole tiles, and the steps that enter, each on top of the
  // last.
  enum Round : uint8_t { kLoose, kWhole, kEntering };
  State carry = job.empty(), core = carry;
  DIMWISE_NO_UNROLL
  for (int round = job.only_totals ? kEntering : kLoose; round <= kEntering; ++round) {
    const int64_t all = round == kLoose   ? tiling.loose
                        : round == kWhole ? tiling.whole
                                          : tiling.steps();
    if (all == 0) continue;
    const int64_t share = (all + team.depth() - 1) >> team.depth_bits, begin = team.along() * share;
    const int count = is_busy ? int(min(share, all - begin)) : 0;
    State own = job.empty();
    if (round == kWhole) {
      DIMWISE_PATH("a core of totals");
      DIMWISE_NO_UNROLL
      for (int k = 0; k < count; ++k) job.accumulator.merge(own, job.totals[own_total + begin + k]);
    } else {
      own = job.total(line, (round == kLoose ? leaving + tiling.steps() : entering) + begin, count);
    }
    core = scan_team(job.accumulator, own, carry, team).before;
  }
  if (job.only_totals) {
    if (is_busy && skipped == 0) job.totals[own_total] = carry;
    return;
  }

  if (team.depth_bits > 0) {
    DIMWISE_PATH("suffixes across a team");
    const int mirror = (team.depth() - 1) << team.width_bits;
    carry = job.empty();
    const State own = job.total(line, leaving + tiling.steps() - tiling.stretch - skipped, stretch);
    State* const suffixes = reinterpret_cast<State*>(shared_memory());
    const State suffix = scan_team(Mirrored<A>{job.accumulator}, own, carry, team).before;
    suffixes[threadIdx.x ^ mirror] = suffix;
    __syncthreads();
    core = merged(job.accumulator, suffixes[threadIdx.x], core);
  }
  if (is_busy) job.give(line, first + skipped, core);
}

template <Slides A>
void slide(const A& accumulator, const WindowBounds& window, const Plan& plan, Context& context) {
  using Job = WindowJob<A>;
  constexpr int kStateBytes = sizeof(typename Job::State);
  const Axis& steps = plan.along[0];
  Job job{accumulator,
          window,
          {},
          false,
          nullptr,
          0,
          Layout(plan, steps, plan.kept, plan.kept.faster_than(steps, kInput))};
  job.tiling = WindowTiling(job.layout, window, Job::kStretch, kStateBytes);
  const int shared_bytes = int(tuning().block_threads) * kStateBytes;
  if (job.tiling.whole > 0) {
    job.totals_in_a_line = job.tiling.totals_in_a_line(job.layout);
    job.totals = static_cast<typename Job::State*>(
        context.scratch(plan.kept.count() * job.totals_in_a_line * kStateBytes));
    Job totalling = job;
    totalling.only_totals = true;
    totalling.tiling.cover(job.layout, job.totals_in_a_line * job.tiling.steps());
    launch(slide_tiles<A>, totalling.tiling.blocks(), shared_bytes, totalling, context.stream());
  }
  launch(slide_tiles<A>, job.tiling.blocks(), shared_bytes, job, context.stream());
}

}  // namespace dimwise::DIMWISE_TARGET
