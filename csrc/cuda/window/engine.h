// The GPU's window engine. It takes an accumulator and a window's bounds, and writes a result for
// each step. core/window.h explains how a window is made of a suffix, a core and a prefix.
//
// A block stages the steps of a tile of windows, and each thread computes stretches of results from
// them. That is one launch. Windows that are too long to stage take another one before it, which
// totals the segments of each line.
//
//   tiling.h     the host's plan         windows.h    a block's work
//   operands.h   inputs and results      adjoint.h    the gradient, as two window passes
//   stretch.h    a thread's work         picks.h      the gradient of a result that is an element
#pragma once

#include "cuda/window/windows.h"

namespace dimwise::DIMWISE_TARGET {

// An accumulator that has a step input is given its result's position.
template <class A>
struct ResultSink {
  ResultSpan<OutputOf<A, 0>> results;
  double position;

  __device__ __forceinline__ ResultSink from(int k) const {
    return {results.from(k), position + k};
  }
  __device__ __forceinline__ void with_extras([[maybe_unused]] int k, const auto& f) const {
    if constexpr (exists<StepInputOf<A>>) {
      f(position + k);
    } else {
      f();
    }
  }
  __device__ __forceinline__ void write(int k, const OutputOf<A, 0> (&outputs)[1]) const {
    results[k] = outputs[0];
  }
};

// For an accumulator that reads its own step. A long centred window does not stage that step, so
// this reads it from global memory.
template <class A>
struct OwnStepSink : ResultSink<A> {
  const Operand* input;
  int64_t offset, stride;
  int count;  // The results that lie in the line.

  __device__ __forceinline__ OwnStepSink from(int k) const {
    return {ResultSink<A>::from(k), input, offset + k * stride, stride, count - k};
  }
  __device__ __forceinline__ void with_extras(int k, const auto& f) const {
    f(k < count ? double(read_element<ElementOf<A>>(*input, offset + k * stride)) : 0.);
  }
};

template <Slides A>
struct WindowJob {
  WindowCall call;
  A accumulator;
  WindowSplit split{};
  bool only_totals = false;
};

template <Slides A>
DIMWISE_KERNEL(kResidentWindowBlocks<A>)
slide_tiles(const __grid_constant__ WindowJob<A> job) {
  const WindowBlock block{job.call};
  const BlockWindows<A> windows{job.accumulator, job.split, block};
  InputSteps<A> inputs{block};
  const StepsOf<A> steps = windows.stage(
      inputs, job.only_totals ? NeededSteps::for_segment(job.split, block.mine.part)
                              : NeededSteps::for_results(job.split, block.first, block.count));
  if (job.only_totals) return windows.save_segment();

  const ResultTile<OutputOf<A, 0>, HasDensePath<A>> results{block};
  const ResultSink<A> sink{results.span(), double(block.first)};
  if constexpr (ReadsOwnStep<A>) {
    windows.slide(steps, results.count(job.split),
                  OwnStepSink<A>{sink, &job.call.layout.operands[kInput],
                                 block.own_offset(kInput, block.first), block.stride(kInput),
                                 block.slice.exists ? block.count : 0});
  } else {
    windows.slide(steps, results.count(job.split), sink);
  }
  results.store();
}

template <Slides A>
void slide(const A& accumulator, const WindowBounds& window, const Plan& plan, Context& context) {
  using Result = OutputOf<A, 0>;
  constexpr int kStateBytes = sizeof(StateOf<A>);
  WindowJob<A> job{WindowCall(plan), accumulator};
  WindowCall& call = job.call;
  WindowSplit& split = job.split;
  call.writes_directly = call.can_write_directly<Result>();
  const int64_t step_bytes = WindowNeeds::step_bytes<A>(window.size());
  const WindowNeeds needs{window.size(), stretch_for<A>(window.size()), sizeof(ElementOf<A>),
                          step_bytes + (call.writes_directly ? 0 : int64_t{sizeof(Result)}),
                          step_bytes};
  const int shared_bytes = fit_shared_memory(kResidentWindowBlocks<A>, [&](int64_t bytes) {
    call.tiling = WindowTiling(call.layout, needs, bytes);
    split = WindowSplit(window, call.tiling.tile[kSteps], needs.stretch, call.tiling.has_gaps);
    SharedBytes shared = shared_for_merges(call.tiling, kStateBytes);
    split.reserve_gap_totals(call.tiling, kStateBytes, shared);
    split.reserve_states(call.tiling, kStateBytes, shared);
    call.reserve_inputs<A>(split, shared);
    call.reserve_results<Result>(shared);
    return shared.used;
  });

  const int64_t tiles = call.tiling.parts;
  split.allocate_totals(call.length(), call.slices * kStateBytes, call.scratch_bytes(), context);
  const auto start = [&](bool only_totals, int64_t parts) {
    job.only_totals = only_totals;
    const int64_t blocks = call.blocks_for(parts);
    launch(slide_tiles<A>, blocks, shared_bytes, job, context.stream());
  };
  if (split.totals) start(true, split.segments);
  start(false, tiles);
}

}  // namespace dimwise::DIMWISE_TARGET
