// A variance with both `weights` and `aweights` on a GPU, as a reducer of the strided engine.
//
// An element with count c and aweight a stands for c elements that each weigh a. Its state is that
// of one value with the total weight c a, and with the sum c (c - 1) a^2 / 2 of the products of
// their weights in pairs. Merging those states gives the divisor as it does for aweights alone.
#pragma once

#include "cuda/reduce/outputs.h"
#include "cuda/reduce/strided.h"
#include "ops/variance/accumulator.h"
#include "ops/variance/call.h"

namespace dimwise::DIMWISE_TARGET {

template <class T>
struct BothWeights : Finisher<Variance<T, Weights::Given>> {
  using Base = Finisher<Variance<T, Weights::Given>>;
  using State = StateOf<Variance<T, Weights::Given>>;
  static constexpr int kResults = 1;

  VarianceCall call;
  Operand values, aweights, counts;

  __device__ __forceinline__ None prepare(const Offsets& /*at*/) const { return {}; }
  __device__ __forceinline__ void merge(State& state, const State& other) const {
    state.merge(other);
  }

  __device__ __forceinline__ void add(State& state, None /*prepared*/, const Offsets& at) const {
    const T x = read_element<T>(values, at[kInput]);
    const auto a = read_element<double>(aweights, at[VarianceCall::kWeights]);
    const auto c = read_element<double>(counts, at[VarianceCall::kCounts]);
    if (a < 0) fail("aweights cannot be negative");
    if (c < 0) fail("weights cannot be negative");
    if (a == 0 || c == 0 || (call.skips_nan && is_nan(x))) return;

    State own = this->empty();
    own.add_block(block_of(1, Repeated<T>{x}, Repeated<double>{1}, NoPrefetch{}, {}));
    for_weight_sums(own, [&](WeightSums<double, double>& sums) {
      sums.peak = c * a;
      const double each = a * sums.scale(), all = c * each;
      sums.total = {all, 0}, sums.pairs = {all * ((c - 1) * each) / 2, 0};
    });
    state.merge(own);
  }

  // The counts are rounded too, so a divisor within their rounding error of 0 counts as 0.
  // aweights.h has the same rule.
  __device__ __forceinline__ void finish(State state, const Offsets& at) const {
    for_weight_sums(state, [&](WeightSums<double, double>& sums) {
      const double whole = sums.value(), others = 2 * sums.pairs.value() / whole;
      const double spent = (call.correction - 1) * whole;
      const double least =
          call.rounding * spent + call.count_rounding * call.correction * (whole - others);
      // This sum of pairs makes the accumulator's divisor NaN if the call skips NaN, and otherwise
      // 0.
      if (call.correction * others - spent <= least)
        sums.pairs = {call.skips_nan ? kNan : -kInfinity, 0};
    });
    Base::finish(state, at);
  }

 private:
  template <class F>
  __device__ __forceinline__ static void for_weight_sums(State& state, const F& f) {
    if constexpr (is_complex<T>) {
      f(state.re.inner.weight), f(state.im.inner.weight);
    } else {
      f(state.inner.weight);
    }
  }
};

inline void reduce_with_both_weights(const VarianceCall& call, const Plan& plan, Context& context) {
  // The counts are in the slot of a third output, which the finisher must not write.
  Plan outputs = plan;
  outputs.operands[VarianceCall::kCounts] = {};
  with_wide_type(Types<Complex128, double>{}, call.dtype, [&]<class T>() {
    const Variance<T, Weights::Given> variance{double(plan.length), call.correction,
                                               call.takes_root, true, call.rounding};
    reduce_strided(BothWeights<T>{{variance, outputs},
                                  call,
                                  plan.operands[kInput],
                                  plan.operands[VarianceCall::kWeights],
                                  plan.operands[VarianceCall::kCounts]},
                   plan, context);
  });
}

}  // namespace dimwise::DIMWISE_TARGET
