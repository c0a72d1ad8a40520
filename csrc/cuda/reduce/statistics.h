// Takes a slice's final state, and writes the statistics that a reduction saves for backward. See
// HasStatistics in core/accumulator.h.
#pragma once

#include "core/accumulator.h"
#include "cuda/memory/access.h"

namespace dimwise::DIMWISE_TARGET {

template <class A>
struct StatisticWriter {
  void* data[HasStatistics<A> ? kMostParameters : 1]{};
  bool is_wanted;
  int are_float = 0;  // a bit for each statistic that is stored in float32

  explicit StatisticWriter(const Plan& plan) : is_wanted(plan.parameters != nullptr) {
    for (size_t k = 0; is_wanted && k < std::size(data); ++k) {
      data[k] = plan.parameters[k].operand.data;
      are_float |= int{plan.parameters[k].operand.dtype == DType::Float} << k;
    }
  }

  __device__ __forceinline__ void write(const A& accumulator, const StateOf<A>& state,
                                        const Operand (&operands)[kSlots],
                                        const Offsets& at) const {
    if constexpr (HasStatistics<A>) {
      if (!is_wanted) return;
      for_statistics<A>(
          [&]<int K, class T>() { write_one<K, T>(accumulator, state, operands, at); });
    }
  }

 private:
  template <int K, class T>
  __device__ __forceinline__ void write_one(const A& accumulator, const StateOf<A>& state,
                                            const Operand (&operands)[kSlots],
                                            const Offsets& at) const {
    if (!data[K]) return;
    using Lane = typename A::Lane;
    using Stored = std::conditional_t<is_complex<T>, Complex128, double>;
    auto value = accumulator.template finish<K, Lane>(state);
    if constexpr (K == 0 && HasSliceInput<A>) {
      if (const Operand& given = operands[kExtraInput]; given.data)
        value = accumulator.template finish<K, Lane>(
            state, read_element<typename A::SliceInput>(given, at[kExtraInput]));
    }
    if (are_float >> K & 1) {
      static_cast<float*>(data[K])[at[kResult]] = convert<float>(value);
    } else {
      static_cast<Stored*>(data[K])[at[kResult]] = convert<Stored>(value);
    }
  }
};

}  // namespace dimwise::DIMWISE_TARGET
