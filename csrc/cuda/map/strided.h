// Runs a map on the strided engine, which does three things that the map engine cannot. It sums the
// results along the axes on which kResult does not move, reads a third operand, and rounds each
// element to a narrower dtype first.
#pragma once

#include "core/map.h"
#include "cuda/map/engine.h"
#include "cuda/reduce/strided.h"

namespace dimwise::DIMWISE_TARGET {

// A reducer for cuda/reduce/strided.h whose terms are the results of a map.
template <Map M>
struct MapTerms : SumOfTerms<typename M::Element> {
  using Element = typename M::Element;
  using Lane = typename M::Lane;
  using State = SumOf<Element, Lane>;
  static constexpr int kResults = 64 / sizeof(State);

  struct Prepared {
    Lane of[M::kParameters];
  };

  M map;
  Narrowing narrowing;
  Operand values, second, third;
  Parameter parameters[M::kParameters]{};

  __device__ __forceinline__ Prepared prepare(const Offsets& at) const {
    Prepared prepared;
    prepare_slice(map, parameters, at[kParameters], prepared.of);
    return prepared;
  }

  __device__ __forceinline__ void add(State& sum, const Prepared& prepared,
                                      const Offsets& at) const {
    const auto read = [&](const Operand& operand, Slot slot) {
      return convert<Lane>(read_element<Element>(operand, at[slot]));
    };
    Lane x = read(values, kInput);
    if (narrowing.dtype && !(narrowing.keeps_nan && is_nan(x)))
      x = narrowed(x, *narrowing.dtype, values.rounds_once);
    if constexpr (TakesThirdOperand<M>) {
      if (third.data) {
        return sum.add(
            map.apply(prepared.of, x, read(second, kSecondOperand), read(third, kThirdOperand)));
      }
    }
    if constexpr (TakesSecondOperand<M>) {
      if (second.data) return sum.add(map.apply(prepared.of, x, read(second, kSecondOperand)));
    }
    sum.add(map.apply(prepared.of, x));
  }

 private:
  __device__ __attribute__((noinline)) static Lane narrowed(Lane x, DType to, bool rounds_once) {
    DIMWISE_PATH("narrow a map's elements");
    if (rounds_once && size_of(to) == 2) x = constant<Lane>(rounded_to_odd(real(x)));
    visit_type(FloatingTypes{}, to, [&]<class Narrow>() { x = convert<Lane>(convert<Narrow>(x)); });
    return x;
  }
};

inline bool needs_strided_engine(const Plan& plan, const Narrowing& narrowing) {
  bool needs = narrowing.dtype || plan.has(kThirdOperand);
  for (int i = 0; i < plan.kept.rank(); ++i) needs |= plan.kept[i].stride[kResult] == 0;
  return needs;
}

template <Map M>
void apply_strided(const M& map, const Narrowing& narrowing, const Plan& plan, Context& context) {
  const auto& operands = plan.operands;
  MapTerms<M> terms{
      {operands[kResult]},    map, narrowing, operands[kInput], operands[kSecondOperand],
      operands[kThirdOperand]};
  std::copy_n(plan.parameters, M::kParameters, terms.parameters);
  reduce_strided(terms, plan, context);
}

}  // namespace dimwise::DIMWISE_TARGET
