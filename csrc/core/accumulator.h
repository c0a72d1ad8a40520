// The contract between accumulators and engines. An accumulator reads elements and gives a
// statistic, and is written once for every engine and device. Its data members are its parameters,
// and its functions are templates over V, which is one lane or a vector of them.
//
//   Inputs, Outputs          Types<...> of what it reads for each element, and of what it gives,
//                            in the order of the plan's input and output slots
//   Lane                     the type that it computes in
//   kOrdered                 whether merge() has to be given neighbours, the earlier first
//   State<V>                 a summary of some elements, made only of lanes as wide as V's
//   empty<V>()               the state of no elements
//   add(state, x...)         takes in the next element
//   merge(state, later)      takes in another state
//   finish<K, V>(state)      output K, before it is cast to the tensor's dtype
//
// Everything else is an optional hook, which an engine finds through a concept in core/ and in no
// other way. tests/package/test_cpp_layers.py rejects a member that nothing uses, such as a
// misspelt hook.
#pragma once

#include <concepts>
#include <utility>

#include "core/block.h"
#include "core/plan.h"

namespace dimwise::DIMWISE_TARGET {

template <class A, class V = typename A::Lane>
using StateOf = typename A::template State<V>;

template <class A>
using ElementOf = TypeAt<0, typename A::Inputs>;
template <class A>
using SecondInputOf = TypeAt<1, typename A::Inputs>;
template <class A>
using ThirdInputOf = TypeAt<2, typename A::Inputs>;
template <class A, int K>
using OutputOf = TypeAt<K, typename A::Outputs>;
template <class A>
inline constexpr int output_count = count_of<typename A::Outputs>;

// Calls f.template operator()<K>() for each output.
template <class A, int K = 0, class F>
DIMWISE_INLINE void for_outputs(const F& f) {
  f.template operator()<K>();
  if constexpr (K + 1 < output_count<A>) for_outputs<A, K + 1>(f);
}

// kExtraInput holds an accumulator's SliceInput or StepInput. Only a scan with one output can have
// a third input.
inline constexpr Slot kSecondInput = input_slot(1), kExtraInput = input_slot(2),
                      kThirdInput = input_slot(4);

template <class A, class... V>
concept Adds = requires(const A a, StateOf<A> state, V... x) { a.add(state, x...); };
template <class A, class V = typename A::Lane>
concept AddsElements = Adds<A, V> || Adds<A, V, V> || Adds<A, V, V, V>;

// add_block(state, block) takes in several elements faster than add() would. A reduction needs only
// one of the two.
template <class A>
concept AddsBlocks = requires(const A a, StateOf<A> state, BlockOfOne<typename A::Lane> block) {
  a.add_block(state, block);
};

template <class A>
concept Finishes =
    requires(const A a, const StateOf<A> state) { a.template finish<0, typename A::Lane>(state); };

// A Cursor<V> is a place in a scan that is cheaper to move on than a state, but cannot be merged.
// It comes from resume<V>(state), and has step(cursor, x...) and read<K, V>(cursor) in the place of
// add() and finish().
template <class A>
concept HasCursor = requires(const A a, const StateOf<A> before) {
  a.template read<0, typename A::Lane>(a.template resume<typename A::Lane>(before));
};

template <class A>
concept Accumulator =
    std::is_trivially_copyable_v<A> && std::is_trivially_copyable_v<StateOf<A>> &&
    count_of<typename A::Inputs> <= 3 && count_of<typename A::Inputs> + output_count<A> <= kSlots &&
    (AddsElements<A> || AddsBlocks<A>) && (Finishes<A> || HasCursor<A>) &&
    requires(const A a, StateOf<A> state) {
      { A::kOrdered } -> std::convertible_to<bool>;
      { a.template empty<typename A::Lane>() } -> std::same_as<StateOf<A>>;
      a.merge(state, state);
    };

// A SliceInput has a value for each slice, if the call gives any. A reduction passes it to
// finish<0, V>(state, value), and a scan starts from starting_at(value).
template <class A>
concept HasSliceInput = requires { typename A::SliceInput; };

// kIsSlow says that each element takes a long computation, such as an exponential.
template <class A>
concept Slow = A::kIsSlow;

// kIsLengthy says that unrolling a loop over its elements would only lengthen the build.
template <class A>
concept Lengthy = Slow<A> || is_complex<typename A::Lane> || A::kIsLengthy;

// For the reduce engine.

// It has a second input of the same type, which a block gives as block.weight(i).
template <class A>
concept Weighted = std::same_as<SecondInputOf<A>, ElementOf<A>>;

// It reads block.positions, and renumber(state, offset) moves a state's positions on.
template <class A>
concept Positional = requires(const A a, StateOf<A> state) { a.renumber(state, 0); };

// Statistics lists the types of the Outputs, and then those of further finish<K> that a derivative
// needs. These take no slots. Each is written if plan.parameters[K] has data: complex ones as
// complex128, and the others as float32 or float64.
template <class A>
concept HasStatistics = count_of<typename A::Statistics> <= kMostParameters;

// Calls f.template operator()<K, T>() for each of them, or else for each output.
template <class A, int K = 0, class F>
DIMWISE_INLINE void for_statistics(const F& f) {
  if constexpr (!HasStatistics<A>) {
    for_outputs<A>([&]<int Output>() { f.template operator()<Output, OutputOf<A, Output>>(); });
  } else if constexpr (K < count_of<typename A::Statistics>) {
    f.template operator()<K, TypeAt<K, typename A::Statistics>>();
    for_statistics<A, K + 1>(f);
  }
}

// kHasComplexVectors says that its complex arithmetic has no branch, so V can be several complex
// numbers.
template <class A>
concept TakesComplexVectors = is_complex<typename A::Lane> && A::kHasComplexVectors;

// If can_settle(), a loop may stop once is_settled(state).
template <class A>
concept Settles =
    requires(const A a, const StateOf<A> state) { a.can_settle() && a.is_settled(state); };

// If kIsCommon, a GPU has code of its own for the accumulator's dense rows and shortest slices,
// which lengthens the build. Its add_block() must then take held blocks too. See core/block.h.
template <class A>
concept Common =
    A::kIsCommon && !Weighted<A> && !is_complex<ElementOf<A>> && sizeof(ElementOf<A>) > 1;

template <class A>
concept Reducible =
    Accumulator<A> && Finishes<A> && !A::kOrdered && (!exists<SecondInputOf<A>> || Weighted<A>);

template <Reducible A, class State, class Block>
DIMWISE_INLINE void add_block(const A& a, State& state, const Block& block) {
  if constexpr (AddsBlocks<A>) {
    a.add_block(state, block);
  } else if constexpr (Weighted<A>) {
    block.for_each([&](int /*chain*/, int i) { a.add(state, block(i), block.weight(i)); });
  } else {
    block.for_each([&](int /*chain*/, int i) { a.add(state, block(i)); });
  }
}

// For the scan engine.

inline constexpr Slot kSecondOutput = output_slot(1);

// kIdentity stands in for a skipped NaN, and starts an exclusive scan.
template <class A>
concept HasIdentity = requires { A::kIdentity; };

// A StepInput has a value for each element, which only step() needs, and takes last.
template <class A>
struct StepInputFor {
  using Type = None;
};
template <class A>
  requires requires { typename A::StepInput; }
struct StepInputFor<A> {
  using Type = typename A::StepInput;
};
template <class A>
using StepInputOf = typename StepInputFor<A>::Type;

template <class A>
concept Scannable =
    Accumulator<A> && AddsElements<A> && sizeof(Component<typename A::Lane>) == 8 &&
    output_count<A> + exists<ThirdInputOf<A>> <= 2 && std::same_as<OutputOf<A, 0>, ElementOf<A>>;

// These four move a cursor, or the state itself if the accumulator has none.

template <class V, Scannable A>
DIMWISE_INLINE auto resume(const A& a, const StateOf<A, V>& before) {
  if constexpr (HasCursor<A>) {
    return a.template resume<V>(before);
  } else {
    return before;
  }
}

template <class A, class V = typename A::Lane>
using CursorOf = decltype(resume<V>(std::declval<A>(), std::declval<StateOf<A, V>>()));

// kHasNarrowCursor says that its cursor rounds too much for a whole line, and must resume from a
// state at each stretch.
template <class A>
concept HasNarrowCursor = A::kHasNarrowCursor;

// stop_at(cursor, through) tells a cursor the state that a later stretch will resume from.
template <class A>
concept Stops = requires(const A a, CursorOf<A> cursor, const StateOf<A> through) {
  a.stop_at(cursor, through);
};

// The next three let the CPU take several steps of one line at once. V is its vector of lanes, and
// Narrow its vector of floats.

// step_across(cursor, x) takes the lanes of x as consecutive steps. It returns a cursor whose lanes
// are the places after each of them, and leaves every lane of `cursor` after the last.
template <class A, class V>
concept StepsAcross = requires(const A a, CursorOf<A, V> cursor, V x) { a.step_across(cursor, x); };

// step_narrow(cursor, x) does the same in float32, from a cursor of one lane, and returns the
// results.
template <class A, class Narrow>
concept StepsNarrow = requires(A a, CursorOf<A> cursor, Narrow x) { a.step_narrow(cursor, x); };

// step_twice(cursor, x) takes two steps of each column, one from each half of x.
template <class A, class V, class Narrow>
concept StepsTwice = requires(A a, CursorOf<A, V> cursor, Narrow x) { a.step_twice(cursor, x); };

// kSeldomChanges says that most steps leave the state as it is. A scalar loop then predicts its
// branch well, so the CPU does not transpose a few short lines to vectorise them.
template <class A>
concept SeldomChanges = A::kSeldomChanges;

// On a GPU, checkpoint(cursor, k) gives each of the kCheckpointNumbers that scan_adjoint.h
// describes.
template <class A>
concept HasCheckpoints = requires(const A a, const CursorOf<A> cursor) { a.checkpoint(cursor, 0); };

// On a GPU, closing(cursor) gives one more result, which follows that of a line's last step in
// memory.
template <class A>
concept Closes = requires(const A a, const CursorOf<A> cursor) { a.closing(cursor); };

template <Scannable A>
DIMWISE_INLINE void stop_at([[maybe_unused]] const A& a, [[maybe_unused]] CursorOf<A>& cursor,
                            [[maybe_unused]] const StateOf<A>& through) {
  if constexpr (Stops<A>) a.stop_at(cursor, through);
}

template <Scannable A, class Cursor, class... V>
DIMWISE_INLINE void step(const A& a, Cursor& cursor, const V&... inputs) {
  if constexpr (HasCursor<A>) {
    a.step(cursor, inputs...);
  } else {
    a.add(cursor, inputs...);
  }
}

template <int K, class V, Scannable A>
DIMWISE_INLINE auto output_at(const A& a, const CursorOf<A, V>& cursor) {
  if constexpr (HasCursor<A>) {
    return a.template read<K, V>(cursor);
  } else {
    return a.template finish<K, V>(cursor);
  }
}

}  // namespace dimwise::DIMWISE_TARGET
