// What the group engines ask of an accumulator or a map. They have three entry points:
//
//   reduce_groups(accumulator, groups, plan, context)
//   scan_groups(accumulator, options, filler, groups, plan, context)
//   map_groups(map, filler, groups, plan, context)
//
// A filler is the result of a step that is in no group. Phase::Measure also writes, after the words
// of a state, whether the engine needs the steps sorted. A scan always does.
#pragma once

#include "core/accumulator.h"
#include "core/context.h"
#include "core/groups.h"
#include "core/map.h"
#include "simd/convert.h"

namespace dimwise::DIMWISE_TARGET {

// kReadsSteps says that its last operand is the number of the element's step, as a lane.
template <class A>
concept ReadsSteps = A::kReadsSteps;

// result(state, layer, given) is one of layers() results, where `given` is the group's element of
// Groups::kPerGroup, if the call has that.
template <class A>
concept ReducesGroups = AddsElements<A> && !A::kOrdered && sizeof(typename A::Lane) == 8 &&
                        requires(const A a, const StateOf<A> state, typename A::Lane given) {
                          { a.layers() } -> std::same_as<int>;
                          { a.result(state, 0, given) } -> std::same_as<typename A::Lane>;
                        };

// On the CPU, add_rows(state, block) takes in a block of one group's rows faster than add() would.
// block(i) is the first input, and block.weight(i) the second.
template <class A, class State, class Block>
concept AddsRows =
    requires(const A a, State state, const Block block) { a.add_rows(state, block); };

// On the CPU, tally(state, x...) is an add() for a state that is in a table in memory. It writes
// only the words that change.
template <class A, class State, class... V>
concept Tallies = requires(const A a, State state, V... x) { a.tally(state, x...); };

// add_briefly(state, x...) is a cheaper add() that stays accurate for up to a few thousand elements
// between merges.
template <class A, class State, class... V>
concept AddsBriefly = requires(const A a, State state, V... x) { a.add_briefly(state, x...); };

// Engines call the hooks through these three, which fall back on add(). Written inside an engine's
// lambda, Clang would look a hook up even in a discarded `if constexpr` branch.

template <class A, class State, class Block, class F>
DIMWISE_INLINE void add_rows([[maybe_unused]] const A& a, [[maybe_unused]] State& state,
                             [[maybe_unused]] const Block& block,
                             [[maybe_unused]] const F& one_by_one) {
  if constexpr (AddsRows<A, State, Block>) {
    a.add_rows(state, block);
  } else {
    one_by_one();
  }
}

template <class A, class State, class... V>
DIMWISE_INLINE void tally(const A& a, State& state, const V&... x) {
  if constexpr (Tallies<A, State, V...>) {
    a.tally(state, x...);
  } else {
    a.add(state, x...);
  }
}

template <class A, class State, class... V>
DIMWISE_INLINE void add_briefly(const A& a, State& state, const V&... inputs) {
  if constexpr (AddsBriefly<A, State, V...>) {
    a.add_briefly(state, inputs...);
  } else {
    a.add(state, inputs...);
  }
}

// Calls f with an accumulator's operands: read(k) for each input, and then `step` if it reads that.
template <class A, class V, class Read, class F>
DIMWISE_INLINE void with_operands(const Read& read, [[maybe_unused]] typename A::Lane step,
                                  const F& f) {
  constexpr int kInputs = count_of<typename A::Inputs>;
  if constexpr (ReadsSteps<A>) {
    f(read(0), V(step));
  } else if constexpr (kInputs == 1) {
    f(read(0));
  } else if constexpr (kInputs == 2) {
    f(read(0), read(1));
  } else {
    f(read(0), read(1), read(2));
  }
}

// Applies a Recast to an element, for a kernel that reads T.
template <class T>
DIMWISE_INLINE T recast_as(Recast recast, double x, bool rounds_once) {
  if constexpr (std::is_integral_v<T>) {
    return T(convert<uint64_t>(is_nan(x) ? double(recast == Recast::NanToOne) : x));
  } else {
    if (rounds_once && (recast == Recast::ToHalf || recast == Recast::ToBFloat16))
      x = rounded_to_odd(x);
    return convert<T>(recast == Recast::ToHalf       ? to_float(to_half(float(x)))
                      : recast == Recast::ToBFloat16 ? to_float(to_bfloat16(float(x)))
                                                     : float(x));
  }
}

// Replaces a NaN that a scan skips by the accumulator's identity.
template <class A, class V>
DIMWISE_INLINE V scanned(const ScanOptions& options, const V& x) {
  if constexpr (HasIdentity<A> && is_real<typename A::Lane>) {
    if (options.skips_nan) return select(is_nan(x), V(A::kIdentity), x);
  }
  return x;
}

// A map's parameters are the layers of Groups::kPerGroup. It takes `kInputs` elements, or with
// ReadsSteps the step alone.
template <class M>
concept MapsGroups = std::is_trivially_copyable_v<M> && M::kInputs <= 2 && M::kParameters <= 5;

// Gives each step its group's parameter.
template <class T>
struct Broadcast {
  using Element = T;
  using Lane = T;
  using Result = T;
  static constexpr int kInputs = 0, kParameters = 1;

  DIMWISE_INLINE T apply(const T (&parameters)[1]) const { return parameters[0]; }
};

}  // namespace dimwise::DIMWISE_TARGET
