// A stretch is the adjacent steps of one slice that a thread has in shared memory. total() reduces
// them to a state, and scan() replaces them by the scan's results.
#pragma once

#include "core/accumulator.h"
#include "cuda/memory/tile.h"

namespace dimwise::DIMWISE_TARGET {

template <Scannable A>
struct Stretch {
  using Element = ElementOf<A>;
  using Lane = typename A::Lane;
  using Paired = SecondInputOf<A>;
  using Third = ThirdInputOf<A>;
  using Extra = StepInputOf<A>;
  using Second = OutputOf<A, 1>;

  SharedSpan<Element> values;  // the first input, which the results overwrite
  SharedSpan<Paired> paired;
  SharedSpan<Third> third;
  SharedSpan<Extra> extra;
  SharedSpan<Second> second;
  int count;

  __device__ __forceinline__ void skip_nans() const {
    if constexpr (HasIdentity<A>) {
      DIMWISE_NO_UNROLL
      for (int i = 0; i < count; ++i) {
        if (is_nan(term(i))) values[i] = convert<Element>(A::kIdentity);
      }
    }
  }

  __device__ __forceinline__ StateOf<A> total(const A& accumulator) const {
    auto state = accumulator.template empty<Lane>();
    if constexpr (AddsBlocks<A>) {
      const auto load = [x = values](int i) { return convert<Lane>(x[i]); };
      if (count > 0) accumulator.add_block(state, block_of(count, load, load, NoPrefetch{}, {}));
    } else {
      in_batches<kBatch>(count, [&](int i) {
        with_inputs(i, [&](const auto&... inputs) { accumulator.add(state, inputs...); });
      });
    }
    return state;
  }

  __device__ __forceinline__ void scan(const A& accumulator, CursorOf<A>& cursor,
                                       bool exclusive) const {
    [[maybe_unused]] const CursorOf<A> start = cursor;
    int i = 0;
    if constexpr (kBatch > 1) {
      DIMWISE_NO_UNROLL
      for (; i + kBatch <= count; i += kBatch) scan_steps<kBatch>(accumulator, cursor, i);
    }
    DIMWISE_NO_UNROLL
    for (; i < count; ++i) scan_steps<1>(accumulator, cursor, i);
    if constexpr (HasIdentity<A>) {
      if (exclusive) delay(convert<Element>(output_at<0, Lane>(accumulator, start)));
    }
  }

 private:
  static constexpr int kBatch = Lengthy<A> ? 1 : 4;

  __device__ __forceinline__ Lane term(int i) const { return convert<Lane>(values[i]); }

  template <class F>
  __device__ __forceinline__ void with_inputs(int i, const F& f) const {
    if constexpr (exists<Third>) {
      f(term(i), convert<Lane>(paired[i]), convert<Lane>(third[i]));
    } else if constexpr (exists<Paired>) {
      f(term(i), convert<Lane>(paired[i]));
    } else {
      f(term(i));
    }
  }

  // Reads all N steps before it writes any. The compiler cannot move a read ahead of a write that
  // may alias it.
  template <int N>
  __device__ __forceinline__ void scan_steps(const A& accumulator, CursorOf<A>& cursor,
                                             int first) const {
    Element results[N];
    [[maybe_unused]] Second seconds[N];
    DIMWISE_UNROLL
    for (int n = 0; n < N; ++n) {
      const int i = first + n;
      if constexpr (exists<Extra>) {
        with_inputs(
            i, [&](const auto&... x) { step(accumulator, cursor, x..., convert<Lane>(extra[i])); });
      } else {
        with_inputs(i, [&](const auto&... x) { step(accumulator, cursor, x...); });
      }
      results[n] = convert<Element>(output_at<0, Lane>(accumulator, cursor));
      if constexpr (exists<Second>) seconds[n] = output_at<1, Lane>(accumulator, cursor);
    }
    DIMWISE_UNROLL
    for (int n = 0; n < N; ++n) {
      values[first + n] = results[n];
      if constexpr (exists<Second>) second[first + n] = seconds[n];
    }
  }

  // Shifts the results one step later, for an exclusive scan. `earlier` becomes the first.
  __device__ __forceinline__ void delay(Element earlier) const {
    DIMWISE_NO_UNROLL
    for (int i = 0; i < count; ++i) {
      const Element own = values[i];
      values[i] = earlier;
      earlier = own;
    }
  }
};

}  // namespace dimwise::DIMWISE_TARGET
