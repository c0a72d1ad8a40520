// One thread's work in the window engine: it totals some staged steps, or computes a stretch of
// results from their core. Each first tries the accumulator's dense path, inline and unrolled. The
// general path is out of line, so that it costs the dense one neither registers nor code.
//
// Results go to a sink, which has
//
//   from(k)             the sink of the results from k on
//   with_extras(k, f)   calls f with what finish() takes for result k besides the state
//   write(k, outputs)
#pragma once

#include "cuda/window/tiling.h"

namespace dimwise::DIMWISE_TARGET {

// A slice's steps in shared memory. Those outside [begin, end) are padding beyond the line's ends.
template <class T, int Inputs>
struct StagedSteps {
  SharedSpan<T> inputs[Inputs];
  int begin, end;

  __device__ __forceinline__ StagedSteps from(int k) const {
    StagedSteps later{{}, begin - k, end - k};
    DIMWISE_UNROLL
    for (int i = 0; i < Inputs; ++i)
      later.inputs[i] = {inputs[i].first + k * inputs[i].apart, inputs[i].apart};
    return later;
  }
  __device__ __forceinline__ bool has(int k) const { return begin <= k && k < end; }

  // Calls f with the inputs of step k.
  template <class Lane, class F>
  __device__ __forceinline__ auto with(int k, const F& f) const {
    if constexpr (Inputs == 2) {
      return f(convert<Lane>(inputs[0][k]), convert<Lane>(inputs[1][k]));
    } else {
      return f(convert<Lane>(inputs[0][k]));
    }
  }
};
template <class A>
using StepsOf = StagedSteps<ElementOf<A>, count_of<typename A::Inputs>>;

template <class A>
__device__ __attribute__((noinline)) StateOf<A> merged_out_of_line(A accumulator,
                                                                   StateOf<A> earlier,
                                                                   StateOf<A> later) {
  return merged(accumulator, earlier, later);
}

// An accumulator's merge, which is inline only if `IsHot`. A general merge can be long, and the
// engine has many places that need one.
template <class A, bool IsHot = HasDensePath<A>>
struct MergeOf {
  const A& accumulator;

  __device__ __forceinline__ void merge(StateOf<A>& state, const StateOf<A>& later) const {
    if constexpr (IsHot) {
      accumulator.merge(state, later);
    } else {
      state = merged_out_of_line(accumulator, state, later);
    }
  }
};

template <class A>
__device__ __attribute__((noinline)) StateOf<A> total_generally(A accumulator, StepsOf<A> steps,
                                                                int count) {
  StateOf<A> state = accumulator.template empty<double>();
  DIMWISE_NO_UNROLL
  for (int k = max(steps.begin, 0); k < min(steps.end, count); ++k)
    steps.template with<double>(k, [&](auto... x) { accumulator.add(state, x...); });
  return state;
}

// Returns the state of the first `count` steps. The loop is unrolled `Batch` at a time.
template <int Batch, class A>
__device__ __forceinline__ StateOf<A> total_steps(const A& accumulator, const StepsOf<A>& steps,
                                                  int count) {
  if (max(steps.begin, 0) >= min(steps.end, count)) return accumulator.template empty<double>();
  if constexpr (HasDensePath<A>) {
    const auto& dense = accumulator.dense;
    using Lane = typename decltype(A::dense)::Lane;
    const auto with_step = [&](int k, const auto& f) { return steps.template with<Lane>(k, f); };
    auto state = dense.start(count, with_step);
    in_batches<Batch>(count, [&](int k) { with_step(k, [&](auto... x) { state.add(k, x...); }); });
    if (dense.can_summarise(state)) return dense.summary(state, count);
  }
  return total_generally(accumulator, steps, count);
}

// Writes the first `count` results of a stretch. `steps` starts with its first window, which is
// `window` steps long as staged. Registers hold only a few suffixes of a general state, so the
// stretch is taken in several parts, each of which adds up its suffixes anew.
template <class A, class Sink>
__device__ __attribute__((noinline)) void slide_generally(A accumulator, StepsOf<A> steps,
                                                          int window, int stretch, int count,
                                                          StateOf<A> core, Sink sink) {
  DIMWISE_PATH("a general stretch");
  using State = StateOf<A>;
  constexpr int kHeld = sizeof(State) <= 32 ? 5 : sizeof(State) <= 64 ? 3 : 2;
  State prefix = accumulator.template empty<double>();
  DIMWISE_NO_UNROLL
  for (int first = 0; first < count; first += kHeld) {
    State suffixes[kHeld], suffix = core;
    const auto take_leaving = [&](int k) {
      if (k < stretch - 1 && steps.has(k))
        steps.template with<double>(k, [&](auto... x) { prepend(accumulator, suffix, x...); });
    };
    DIMWISE_NO_UNROLL
    for (int k = stretch - 2; k >= first + kHeld - 1; --k) take_leaving(k);
    suffixes[kHeld - 1] = suffix;
    DIMWISE_UNROLL
    for (int k = kHeld - 2; k >= 0; --k) take_leaving(first + k), suffixes[k] = suffix;

    // Registers cannot be indexed, so each result uses element 0 and then shifts the array down.
    DIMWISE_NO_UNROLL
    for (int k = first; k < min(first + kHeld, count); ++k) {
      if (k > 0 && steps.has(window - 1 + k))
        steps.template with<double>(window - 1 + k,
                                    [&](auto... x) { accumulator.add(prefix, x...); });
      accumulator.join(suffixes[0], prefix);
      OutputOf<A, 0> outputs[output_count<A>];
      sink.with_extras(k, [&](auto... extras) {
        for_outputs<A>([&]<int K>() {
          outputs[K] = convert<OutputOf<A, 0>>(
              accumulator.template finish<K, double>(suffixes[0], double(extras)...));
        });
      });
      sink.write(k, outputs);
      DIMWISE_UNROLL
      for (int j = 1; j < kHeld; ++j) suffixes[j - 1] = suffixes[j];
    }
  }
}

// Writes a whole stretch by the dense path, or else nothing, and says which.
template <int Stretch, class A, class Sink>
__device__ __forceinline__ bool slide_densely(const A& accumulator, const StepsOf<A>& steps,
                                              const WindowSplit& split, const StateOf<A>& core,
                                              const Sink& sink) {
  const auto& dense = accumulator.dense;
  using Lane = typename decltype(A::dense)::Lane;
  auto suffix = dense.resume(core, Stretch, [&](int k, const auto& f) { sink.with_extras(k, f); });
  auto prefix = suffix.restarted();
  decltype(suffix) suffixes[Stretch];
  suffixes[Stretch - 1] = suffix;
  DIMWISE_UNROLL
  for (int k = Stretch - 2; k >= 0; --k) {
    if constexpr (A::kOrdered) {
      steps.template with<Lane>(k, [&](auto... x) { suffix.prepend(k, x...); });
    } else {
      steps.template with<Lane>(k, [&](auto... x) { suffix.add(k, x...); });
    }
    suffixes[k] = suffix;
  }

  // The results wait in the registers that their suffixes leave. With no store among them, the
  // loads can all move ahead.
  const StepsOf<A> entering = steps.from(split.window - 1);
  OutputOf<A, 0> outputs[Stretch][output_count<A>];
  bool are_right = true;
  DIMWISE_UNROLL
  for (int k = 0; k < Stretch; ++k) {
    if (k > 0) {
      entering.template with<Lane>(k,
                                   [&](auto... x) { prefix.add(int(split.size - 1 + k), x...); });
      suffixes[k].join(prefix);
    }
    sink.with_extras(k, [&](auto... extras) {
      are_right = dense.finish(suffixes[k], k, outputs[k], extras...) && are_right;
    });
  }
  if (!are_right) return false;
  DIMWISE_PATH("a dense stretch");
  DIMWISE_UNROLL
  for (int k = 0; k < Stretch; ++k) sink.write(k, outputs[k]);
  return true;
}

template <class A, class Sink>
__device__ __forceinline__ void slide_stretch(const A& accumulator, const StepsOf<A>& steps,
                                              const WindowSplit& split, int count,
                                              const StateOf<A>& core, const Sink& sink) {
  const int stretch = int(split.stretch.value);
  if constexpr (HasDensePath<A>) {
    static_assert(kLongestStretch == 15);
    if (count == stretch && accumulator.dense.can_resume(core, stretch)) {
      bool is_done = false;
      if (stretch == 15) {
        is_done = slide_densely<15>(accumulator, steps, split, core, sink);
      } else if (stretch == 7) {
        is_done = slide_densely<7>(accumulator, steps, split, core, sink);
      } else if (stretch == 3) {
        is_done = slide_densely<3>(accumulator, steps, split, core, sink);
      } else if (stretch == 2) {
        is_done = slide_densely<2>(accumulator, steps, split, core, sink);
      }
      if (is_done) return;
    }
  }
  slide_generally(accumulator, steps, split.window, stretch, count, core, sink);
}

}  // namespace dimwise::DIMWISE_TARGET
