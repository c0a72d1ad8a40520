// The last step of a reduction on the GPU: takes a slice's final state, and writes its outputs or
// saves the state itself.
#pragma once

#include "core/saved_state.h"
#include "cuda/reduce/statistics.h"

namespace dimwise::DIMWISE_TARGET {

// The type that an output most often has in memory, given the type of the elements.
template <class Element, class Output>
using UsuallyStored = std::conditional_t<std::is_integral_v<Output>, int64_t,
                                         std::conditional_t<is_real<Element>, Element, Output>>;

template <Reducible A>
class Finisher {
  using Lane = typename A::Lane;
  using State = StateOf<A>;
  template <int K>
  using Stored = UsuallyStored<ElementOf<A>, OutputOf<A, K>>;

 public:
  A accumulator;

  Finisher(const A& given, const Plan& plan)
      : accumulator(given), statistics_(plan), phase_(plan.phase) {
    std::ranges::copy(plan.operands, operands_);
    bool is_unconverted = true;
    for_outputs<A>([&]<int K>() {
      const Operand& output = operands_[output_slot(K)];
      if (!output.data) return;
      stores_as_usual_ &= is_native(output, dtype_of<Stored<K>>);
      is_unconverted &= is_native(output, dtype_of<OutputOf<A, K>>);
      outputs_ |= 1 << K;
    });
    const bool has_slice_input = HasSliceInput<A> && plan.has(kExtraInput);
    if (phase_ != Phase::Whole || has_slice_input || !(stores_as_usual_ || is_unconverted))
      outputs_ = 0;
  }

  __device__ __forceinline__ State empty() const { return accumulator.template empty<Lane>(); }

  __device__ __forceinline__ void finish(const State& state, const Offsets& at) const {
    statistics_.write(accumulator, state, operands_, at);
    if (outputs_ == 0) return finish_general(state, at);
    for_outputs<A>([&]<int K>() {
      if (!(outputs_ >> K & 1)) return;
      const auto value = convert<OutputOf<A, K>>(accumulator.template finish<K, Lane>(state));
      void* const to = operands_[output_slot(K)].data;
      if (stores_as_usual_) {
        static_cast<Stored<K>*>(to)[at[output_slot(K)]] = convert<Stored<K>>(value);
      } else {
        static_cast<OutputOf<A, K>*>(to)[at[output_slot(K)]] = value;
      }
    });
  }

 private:
  // Handles saved states, slice inputs and unusual dtypes. These are rare, so the function is out
  // of line, although each read of the job is then a trip to memory.
  __device__ __attribute__((noinline)) void finish_general(State state, Offsets at) const {
    if (phase_ == Phase::Summarise || phase_ == Phase::Merge) {
      DIMWISE_PATH("save a state");
      return save_state(accumulator, state, words_at(operands_[kResult], at[kResult]));
    }
    for_outputs<A>([&]<int K>() { write_output<K>(state, at); });
  }

  template <int K>
  __device__ __forceinline__ void write_output(const State& state, const Offsets& at) const {
    const Operand& to = operands_[output_slot(K)];
    if (!to.data) return;
    auto value = accumulator.template finish<K, Lane>(state);
    if constexpr (K == 0 && HasSliceInput<A>) {
      if (const Operand& given = operands_[kExtraInput]; given.data)
        value = accumulator.template finish<K, Lane>(
            state, read_element<typename A::SliceInput>(given, at[kExtraInput]));
    }
    write_element<Stored<K>>(to, at[output_slot(K)], convert<OutputOf<A, K>>(value));
  }

  StatisticWriter<A> statistics_;
  Phase phase_;
  Operand operands_[kSlots];
  int outputs_ = 0;  // a bit for each output to write inline, or 0 to use finish_general()
  bool stores_as_usual_ = true;
};

}  // namespace dimwise::DIMWISE_TARGET
