// Writes an accumulator's state as int64 words and reads it back. States enter and leave a kernel
// in this form in every Phase but Whole.
#pragma once

#include "core/accumulator.h"

namespace dimwise::DIMWISE_TARGET {

// With some parameters, an accumulator may not need the last unused_bytes() of its state.
template <class A>
concept HasUnusedBytes = requires(const A a) { a.unused_bytes(); };

template <Accumulator A>
DIMWISE_INLINE int saved_bytes([[maybe_unused]] const A& a) {
  if constexpr (HasUnusedBytes<A>) {
    return int(sizeof(StateOf<A>)) - a.unused_bytes();
  } else {
    return sizeof(StateOf<A>);
  }
}

template <Accumulator A>
DIMWISE_INLINE int saved_words(const A& a) {
  return (saved_bytes(a) + 7) / 8;
}

DIMWISE_INLINE int64_t* words_at(const Operand& states, int64_t offset) {
  return static_cast<int64_t*>(states.data) + offset;
}

// Serves Phase::Measure.
template <Accumulator A>
void measure(const A& a, const Plan& plan) {
  *words_at(plan.operands[kResult], 0) = saved_words(a);
}

// The loops have a fixed length, so that a state can stay in a GPU's registers.
template <class State>
struct StateWords {
  static constexpr int kCount = (sizeof(State) + 7) / 8;
  int64_t word[kCount]{};

  DIMWISE_INLINE explicit StateWords(const State& state) { memcpy(word, &state, sizeof state); }
};

template <Accumulator A>
DIMWISE_INLINE void save_state(const A& a, const StateOf<A>& state, int64_t* to) {
  const StateWords words(state);
  DIMWISE_UNROLL
  for (int w = 0; w < words.kCount; ++w) {
    if (w < saved_words(a)) to[w] = words.word[w];
  }
}

template <Accumulator A>
DIMWISE_INLINE StateOf<A> load_state(const A& a, const int64_t* from) {
  StateOf<A> state = a.template empty<typename A::Lane>();
  StateWords words(state);
  DIMWISE_UNROLL
  for (int w = 0; w < words.kCount; ++w) {
    if (w < saved_words(a)) words.word[w] = from[w];
  }
  memcpy(static_cast<void*>(&state), words.word, sizeof state);
  return state;
}

// Phase::Merge for one line of a scan. It folds from the left, so the state of the first k parts
// has the same bits whichever rank computes it, and on the way to however many parts.
template <Accumulator A>
DIMWISE_INLINE void merge_saved_line(const A& a, const Operand (&operands)[kSlots],
                                     const Offsets& at, const Axis& parts) {
  StateOf<A> state = a.template empty<typename A::Lane>();
  for (int64_t p = 0; p < parts.size; ++p) {
    a.merge(state,
            load_state(a, words_at(operands[kInput], at[kInput] + p * parts.stride[kInput])));
  }
  save_state(a, state, words_at(operands[kResult], at[kResult]));
}

}  // namespace dimwise::DIMWISE_TARGET
