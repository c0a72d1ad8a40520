// The GPU's window engine. It takes an accumulator and a window's bounds, and writes a result for
// each step. core/window.h explains how a window is made of a suffix, a core and a prefix.
//
// A team scans the totals of its threads' stretches, backwards over the steps that leave and
// forwards over those that enter. This gives each thread the core of its own stretch, whose
// suffixes it keeps in registers. Nothing is staged, so steps that are read twice rely on the
// cache.
#pragma once

#include "core/window.h"
#include "cuda/collectives.h"
#include "cuda/memory/access.h"
#include "cuda/window/tiling.h"

namespace dimwise::DIMWISE_TARGET {

// An accumulator's merge with its operands swapped, for a scan from the last thread to the first.
template <class A>
struct ReversedMerge {
  const A& accumulator;

  template <class State>
  __device__ __forceinline__ void merge(State& state, const State& earlier) const {
    state = merged(accumulator, earlier, state);
  }
};

// Exchanges `state` with the thread at the mirrored depth of the team.
template <class State>
__device__ __forceinline__ State from_mirror_thread(State state, const Teams& team) {
  const int mirror = (team.depth() - 1) << team.width_bits;
  if (team.threads() <= kWarp) return shuffle(state, (int(threadIdx.x) ^ mirror) % kWarp);
  State* const states = reinterpret_cast<State*>(shared_memory());
  states[threadIdx.x ^ mirror] = state;
  __syncthreads();
  state = states[threadIdx.x];
  __syncthreads();  // before the states are overwritten
  return state;
}

// The inputs of a thread's stretch, held in registers.
template <Slides A, int Most>
struct HeldSteps {
  using Element = ElementOf<A>;
  static constexpr int kInputs = count_of<typename A::Inputs>;

  Element values[kInputs][Most]{};
  int begin, end;  // the range of steps that lie inside the line

  // Branches on the dtype outside the loop, so that all the loads can be in flight together.
  __device__ __forceinline__ void fetch(int input, const Operand& operand, int64_t first,
                                        int64_t apart) {
    const auto fill = [&](const auto& read) {
      DIMWISE_UNROLL
      for (int k = 0; k < Most; ++k) {
        if (begin <= k && k < end) values[input][k] = read(first + k * apart);
      }
    };
    const auto fill_from = [&]<class T>(const T* data) {
      fill([&](int64_t at) { return convert<Element>(data[at]); });
    };
    constexpr bool kIsNarrow = sizeof(Element) == 4;
    if (is_native(operand, dtype_of<Element>)) {
      fill_from(static_cast<const Element*>(operand.data));
    } else if (kIsNarrow && is_native(operand, DType::BFloat16)) {
      fill_from(static_cast<const BFloat16*>(operand.data));
    } else if (kIsNarrow && is_native(operand, DType::Half)) {
      fill_from(static_cast<const Half*>(operand.data));
    } else {
      fill([&](int64_t at) { return read_converted<Element>(operand, at); });
    }
  }

  // Calls f with the inputs of step k, if it exists.
  template <class F>
  __device__ __forceinline__ void with(int k, const F& f) const {
    if (k < begin || k >= end) return;
    if constexpr (kInputs == 2) {
      f(double(values[0][k]), double(values[1][k]));
    } else {
      f(double(values[0][k]));
    }
  }

  __device__ __forceinline__ void drop_first() {
    DIMWISE_UNROLL
    for (auto& input : values) {
      DIMWISE_UNROLL
      for (int k = 1; k < Most; ++k) input[k - 1] = input[k];
    }
    --begin, --end;
  }
};

template <Slides A>
struct WindowJob {
  using State = StateOf<A>;
  using Element = ElementOf<A>;
  // The longest stretch whose suffixes leave a thread enough registers to work in.
  static constexpr int kStretch = sizeof(State) <= 32 ? 8 : sizeof(State) <= 64 ? 4 : 2;

  A accumulator;
  WindowBounds window;
  WindowTiling tiling;
  bool only_totals;
  State* totals;  // the totals of whole tiles, indexed by slice and then by tile
  int64_t totals_in_a_line;
  Layout layout;

  __device__ __forceinline__ State empty() const { return accumulator.template empty<double>(); }
  __device__ __forceinline__ int64_t offset(const Offsets& line, Slot slot, int64_t step) const {
    return line[slot] + step * layout.axes[kSteps].stride[slot];
  }

  // Loads up to `count` steps from `first` on, leaving out any that lie outside the line.
  __device__ __forceinline__ HeldSteps<A, kStretch> fetch(const Offsets& line, int64_t first,
                                                          int count) const {
    HeldSteps<A, kStretch> steps;
    steps.begin = int(clamp(-first, int64_t{0}, int64_t{kStretch}));
    steps.end = int(clamp(window.length - first, int64_t{0}, int64_t{max(count, 0)}));
    DIMWISE_UNROLL
    for (int k = 0; k < count_of<typename A::Inputs>; ++k) {
      const Slot slot = input_slot(k);
      steps.fetch(k, layout.operands[slot], offset(line, slot, first),
                  layout.axes[kSteps].stride[slot]);
    }
    return steps;
  }

  __device__ __forceinline__ State total(const HeldSteps<A, kStretch>& steps) const {
    State state = empty();
    DIMWISE_UNROLL
    for (int k = 0; k < kStretch; ++k)
      steps.with(k, [&](auto... x) { accumulator.add(state, x...); });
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
      finish(layout.operands[kExtraInput].data
                 ? double(read_element<StepInputOf<A>>(layout.operands[kExtraInput],
                                                       offset(line, kExtraInput, step)))
                 : double(offset(line, kExtraInput, step)));
    } else {
      finish();
    }
  }

  // Writes the stretch of results that starts at `first`, all of whose windows contain `core`.
  __device__ __forceinline__ void write_stretch(const Offsets& line, int64_t first,
                                                const HeldSteps<A, kStretch>& leaving, State core,
                                                HeldSteps<A, kStretch> entering) const {
    State suffixes[kStretch];
    DIMWISE_UNROLL
    for (int k = kStretch - 1; k >= 0; --k) {
      leaving.with(k, [&](auto... x) { prepend(accumulator, core, x...); });
      suffixes[k] = core;
    }
    const int count = int(min(layout.size(kSteps) - first, int64_t{tiling.stretch}));
    State prefix = empty();
    // Registers cannot be indexed, so each result uses element 0 and then shifts the arrays down.
    // The shifts cost nothing where the loop is unrolled.
    const auto write_next = [&](int k) {
      accumulator.join(suffixes[0], prefix);
      write(line, first + k, suffixes[0]);
      entering.with(0, [&](auto... x) { accumulator.add(prefix, x...); });
      entering.drop_first();
      DIMWISE_UNROLL
      for (int j = 1; j < kStretch; ++j) suffixes[j - 1] = suffixes[j];
    };
    if constexpr (sizeof(State) <= 32 && (sizeof(Element) == 4 || sizeof(State) <= 24)) {
      DIMWISE_UNROLL
      for (int k = 0; k < kStretch; ++k) {
        if (k < count) write_next(k);
      }
    } else {
      in_batches<1>(count, write_next);
    }
  }
};

template <Slides A>
DIMWISE_KERNEL(sizeof(StateOf<A>) <= 64 ? 2 : 1)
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
  const bool is_active = slice.exists && (job.only_totals ? tile < job.totals_in_a_line
                                                          : first < job.layout.size(kSteps));
  const int stretch = is_active ? tiling.stretch : 0, skipped = team.along() * tiling.stretch;
  const int64_t own_total = number_of(job.layout, mine, slice) * job.totals_in_a_line + tile;
  const int64_t oldest = first + job.window.first;
  const auto entering = job.fetch(line, first + job.window.last + 1 + skipped, stretch);
  const auto leaving = job.fetch(line, oldest + skipped, job.only_totals ? 0 : stretch);

  // Each round scans on top of the previous one. The first rounds take the core's loose steps, a
  // tile at a time. Round kWhole takes the totals of its whole tiles, and round kEntering the steps
  // that enter.
  const int64_t loose = job.only_totals ? 0 : tiling.loose,
                whole = job.only_totals ? 0 : tiling.whole;
  constexpr int kWhole = WindowTiling::kMostLoose, kEntering = kWhole + 1;
  State carry = job.empty(), core = carry;
  DIMWISE_NO_UNROLL
  for (int round = 0; round <= kEntering; ++round) {
    const int64_t taken = round * tiling.steps();
    if (round < kWhole ? taken >= loose : round == kWhole && whole == 0) continue;
    State own = job.empty();
    if (round == kWhole) {
      DIMWISE_PATH("a core of totals");
      const int64_t share = (whole + team.depth() - 1) >> team.depth_bits,
                    begin = team.along() * share;
      in_batches<1>(is_active ? int(min(share, whole - begin)) : 0,
                    [&](int k) { job.accumulator.merge(own, job.totals[own_total + begin + k]); });
    } else {
      const int left = int(min(loose - taken - skipped, int64_t{stretch}));
      own = job.total(round == kEntering
                          ? entering
                          : job.fetch(line, oldest + tiling.steps() + taken + skipped, left));
    }
    core = scan_team(job.accumulator, own, carry, team).before;
  }
  if (job.only_totals) {
    if (is_active && skipped == 0) job.totals[own_total] = carry;
    return;
  }

  if (team.depth_bits > 0) {
    DIMWISE_PATH("suffixes across a team");
    carry = job.empty();
    const State own = from_mirror_thread(job.total(leaving), team);
    const State later = scan_team(ReversedMerge<A>{job.accumulator}, own, carry, team).before;
    core = merged(job.accumulator, from_mirror_thread(later, team), core);
  }
  if (is_active) job.write_stretch(line, first + skipped, leaving, core, entering);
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
