// The gradient of a windowed statistic, with no temporary in global memory. An element's gradient
// sums a term of each result that covers it, which is a mirrored window over the results' slopes
// and centres. So a block runs two window passes, and the first is the source of the second's
// steps.
//
// That is one launch. Windows with a gap take up to two more before it, which total the segments of
// the inputs, and then those of the terms.
//
// The caller describes the gradient by an object with
//
//   count            the number of terms, whose gradients are added up
//   slopes(k)        term k's accumulator of the inputs. Its finish() takes the result's gradient,
//                    and gives a slope and perhaps a centre, both 0 if that gradient is
//   sums(k)          its accumulator of those outputs, whose finish() takes the element
//   reads_other(k)   whether that element is the second input's
#pragma once

#include "cuda/window/windows.h"

namespace dimwise::DIMWISE_TARGET {

enum class WindowLaunch : uint8_t { InputTotals, TermTotals, Gradient };

// What the kernels of backward share: the pass that makes the terms of a range of results.
struct TermPass {
  WindowSplit split;
  Staging grads;
  SharedLayers terms;
  WindowLaunch launch = WindowLaunch::Gradient;

  // What a tile needs, apart from its staged results.
  template <class A>
  static WindowNeeds needs(int64_t size, int stretch) {
    constexpr int kElementBytes = sizeof(ElementOf<A>);
    const int64_t input = WindowNeeds::step_bytes<A>(size);
    const int64_t term = output_count<A> * 8 + kElementBytes;
    // A halo costs so much here that strips of half a sector are better than a gap.
    return {size, stretch, kElementBytes, input + term, 2 * input + term, kSectorBytes / 2};
  }

  // Plans for pieces of up to `piece` results, in a tile of `steps`. The states come last, so that
  // the caller may use their room between passes. It starts at split.states.start.
  template <class A>
  void reserve(WindowCall& call, const WindowBounds& window, int piece, int steps,
               SharedBytes& shared) {
    split = WindowSplit(window, piece, stretch_for<A>(window.size()), call.tiling.has_gaps);
    call.reserve_inputs<A>(split, shared);
    grads = call.staging<ElementOf<A>>(kExtraInput, split.results, shared);
    // A piece is computed in whole stretches, which may run past its end.
    terms = SharedLayers(call.tiling.tile, steps + kLongestStretch, output_count<A>, shared);
    split.reserve_gap_totals(call.tiling, sizeof(StateOf<A>), shared);
    split.states.start = shared.used;
    split.reserve_states(call.tiling, sizeof(StateOf<A>), shared);
  }
};

template <class T, int Outputs, bool GivesPositions>
struct TermSink {
  StagedSteps<T, 1> grads;
  StagedSteps<double, Outputs> terms;
  double position;

  __device__ __forceinline__ TermSink from(int k) const {
    return {grads.from(k), terms.from(k), position + k};
  }
  __device__ __forceinline__ void with_extras(int k, const auto& f) const {
    if constexpr (GivesPositions) {
      f(grads.inputs[0][k], position + k);
    } else {
      f(grads.inputs[0][k]);
    }
  }
  __device__ __forceinline__ void write(int k, const double (&outputs)[Outputs]) const {
    DIMWISE_UNROLL
    for (int i = 0; i < Outputs; ++i) terms.inputs[i][k] = outputs[i];
  }
};

// The source of steps (see windows.h) that computes the terms of a range of results. Results beyond
// the ends of the line have a gradient of 0, which makes their terms the padding.
template <Slides A, bool MayHaveGap, bool GivesPositions = false>
struct TermSteps {
  using T = ElementOf<A>;
  using Terms = StagedSteps<double, output_count<A>>;

  const A& accumulator;
  const TermPass& pass;
  const WindowBlock& block;
  InputSteps<A> inputs{block};

  __device__ __forceinline__ void stage(int64_t from, int count, int at) {
    const Terms terms = steps(0, 0).from(at);
    if (MayHaveGap && (from >= block.call.length() || from + count <= 0)) {
      DIMWISE_UNROLL
      for (const SharedSpan<double>& layer : terms.inputs) block.fill(layer, 0, count, 0.0);
    } else {
      count = pass.split.in_whole_stretches(count);
      StepTile<T> grads;
      grads.template stage<HasDensePath<A>>(block, kExtraInput, pass.grads, from, count, 0, T(0));
      const BlockWindows<A, MayHaveGap> windows{accumulator, pass.split, block};
      const StepsOf<A> own =
          windows.stage(inputs, NeededSteps::for_results(pass.split, from, count));
      windows.slide(own, count,
                    TermSink<T, output_count<A>, GivesPositions>{
                        {{grads.span(block, pass.grads)}, 0, 0}, terms, double(from)});
    }
    __syncthreads();
  }
  __device__ __forceinline__ void wait() const {}
  __device__ __forceinline__ Terms steps(int begin, int end) const {
    Terms staged{{}, begin, end};
    DIMWISE_UNROLL
    for (int k = 0; k < output_count<A>; ++k) staged.inputs[k] = pass.terms.span(block.slice, k);
    return staged;
  }

  // This is the whole of a block's work in WindowLaunch::InputTotals.
  __device__ __forceinline__ void total_inputs() const {
    const BlockWindows<A> windows{accumulator, pass.split, block};
    InputSteps<A, false> segment{block};
    windows.stage(segment, NeededSteps::for_segment(pass.split, block.mine.part));
    windows.save_segment();
  }
};

// Gives finish() each element, and takes its gradient. An element of a pair is NaN if either is.
template <class T, int Inputs, class Result>
struct GradientSink {
  StagedSteps<T, Inputs> elements;
  ResultSpan<Result> results;
  bool reads_other, adds;

  __device__ __forceinline__ GradientSink from(int k) const {
    return {elements.from(k), results.from(k), reads_other, adds};
  }
  __device__ __forceinline__ void with_extras(int k, const auto& f) const {
    const T x = elements.inputs[0][k], y = elements.inputs[Inputs - 1][k];
    f(Inputs == 1 ? x : is_nan(x) || is_nan(y) ? T(kNan) : reads_other ? y : x);
  }
  __device__ __forceinline__ void write(int k, const Result (&outputs)[1]) const {
    results[k] = adds ? results[k] + outputs[0] : outputs[0];
  }
};

template <class Terms>
struct WindowAdjointJob {
  using Slopes = decltype(std::declval<Terms>().slopes(0));
  using Sums = decltype(std::declval<Terms>().sums(0));
  // Only gradients of one term have a dense path for their sums.
  static constexpr bool kIsDense = HasDensePath<Sums>;
  static constexpr int kResident = kResidentWindowBlocks<Slopes> == 1 ? 1 : 2;

  WindowCall call;
  Terms terms;
  TermPass inner{};
  WindowSplit mirrored{};
};

// A thread has only a stretch or two of each pass, so its setup counts. Without the loops of a gap,
// that setup is shorter and stays in registers.
template <class Terms, bool MayHaveGap>
DIMWISE_KERNEL(WindowAdjointJob<Terms>::kResident)
slide_back_tiles(const __grid_constant__ WindowAdjointJob<Terms> job) {
  using Slopes = typename WindowAdjointJob<Terms>::Slopes;
  using Sums = typename WindowAdjointJob<Terms>::Sums;
  using Result = OutputOf<Sums, 0>;
  using Sink = GradientSink<ElementOf<Slopes>, count_of<typename Slopes::Inputs>, Result>;
  constexpr bool kIsDense = WindowAdjointJob<Terms>::kIsDense;
  const WindowBlock block{job.call};
  const WindowSplit& mirrored = job.mirrored;
  const ResultTile<Result, kIsDense> results{block};
  const bool only_totals = MayHaveGap && job.inner.launch != WindowLaunch::Gradient;

  DIMWISE_NO_UNROLL
  for (int term = 0; term < (kIsDense ? 1 : job.terms.count); ++term) {
    if (term > 0) __syncthreads();  // before the tiles are overwritten
    const Slopes slopes = job.terms.slopes(term);
    TermSteps<Slopes, MayHaveGap> source{slopes, job.inner, block};
    if (only_totals && job.inner.launch == WindowLaunch::InputTotals) return source.total_inputs();

    const Sums sums = job.terms.sums(term);
    const BlockWindows<Sums, MayHaveGap> windows{sums, mirrored, block, term};
    const StepsOf<Sums> terms = windows.stage(
        source, only_totals ? NeededSteps::for_segment(mirrored, block.mine.part)
                            : NeededSteps::for_results(mirrored, block.first, block.count));
    if (only_totals) {
      windows.save_segment();
      continue;
    }

    // If the first pass staged all its steps at once, the block's own elements are among them.
    const bool has_elements = !MayHaveGap || (mirrored.gap == 0 && job.inner.split.gap == 0);
    if (!has_elements) {
      DIMWISE_PATH("a gradient across a gap");
      source.inputs.template stage<false>(block.first, mirrored.in_whole_stretches(block.count), 0);
      source.inputs.wait();
    }
    const auto elements = source.inputs.steps(0, 0).from(has_elements ? mirrored.window - 1 : 0);
    windows.slide(terms, results.count(mirrored),
                  Sink{elements, results.span(), job.terms.reads_other(term), term > 0});
  }
  if (!only_totals) results.store();
}

template <class Terms>
void slide_adjoint(const Terms& terms, const WindowBounds& window, const Plan& plan,
                   Context& context) {
  using Job = WindowAdjointJob<Terms>;
  using Slopes = typename Job::Slopes;
  using Sums = typename Job::Sums;
  using Result = OutputOf<Sums, 0>;
  constexpr int kInputBytes = sizeof(StateOf<Slopes>), kTermBytes = sizeof(StateOf<Sums>);
  Job job{WindowCall(plan), terms};
  WindowCall& call = job.call;
  WindowSplit &inner = job.inner.split, &mirrored = job.mirrored;
  call.writes_directly = call.can_write_directly<Result>();
  WindowNeeds needs = TermPass::needs<Slopes>(window.size(), stretch_for<Sums>(window.size()));
  if (!call.writes_directly) needs.result_bytes += sizeof(Result);
  const int shared_bytes = fit_shared_memory(Job::kResident, [&](int64_t bytes) {
    call.tiling = WindowTiling(call.layout, needs, bytes);
    mirrored = WindowSplit({-window.last, -window.first, window.length}, call.tiling.tile[kSteps],
                           needs.stretch, call.tiling.has_gaps);
    SharedBytes shared = shared_for_merges(call.tiling, std::max(kInputBytes, kTermBytes));
    call.reserve_results<Result>(shared);
    mirrored.reserve_gap_totals(call.tiling, kTermBytes, shared);
    job.inner.template reserve<Slopes>(call, window, mirrored.piece(), mirrored.staged(), shared);
    SharedBytes reused{inner.states.start};
    mirrored.reserve_states(call.tiling, kTermBytes, reused);
    return max(shared.used, reused.used);
  });

  const int64_t tiles = call.tiling.parts, scratch_bytes = call.scratch_bytes() / 2;
  inner.allocate_totals(call.length(), call.slices * kInputBytes, scratch_bytes, context);
  mirrored.allocate_totals(call.length(), call.slices * kTermBytes * terms.count, scratch_bytes,
                           context);
  const auto start = [&](WindowLaunch which, int64_t parts) {
    job.inner.launch = which;
    const int64_t blocks = call.blocks_for(parts);
    launch(call.tiling.has_gaps ? slide_back_tiles<Terms, true>
                                : slide_back_tiles<Terms, !Job::kIsDense>,
           blocks, shared_bytes, job, context.stream());
  };
  if (inner.totals) start(WindowLaunch::InputTotals, inner.segments);
  if (mirrored.totals) start(WindowLaunch::TermTotals, mirrored.segments);
  start(WindowLaunch::Gradient, tiles);
}

}  // namespace dimwise::DIMWISE_TARGET
