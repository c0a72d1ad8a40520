// Which reducer serves a call.
//
// A reducer has
//   Element, Lane      the type it reads, and the type it computes in
//   State<V>           a summary of some elements, made only of lanes as wide as V's
//   empty<V>(), absorb(state, run), merge(state, other)
//   Result, result<V>(state)   what it gives, before that is cast to the tensor's dtype
// and may have
//   SecondResult, second_result<V>(state), and a third likewise
//   kWeights                   with are_given<kWeights>, it is handed kSecondInput as run.weight
//   Centre, result<V>(state, centre)   for calls with a value for each slice in kThirdInput
//   kIsSlow                    if an element is a long computation
//   renumber(state, offset)    if it uses run.positions
//   absorb_words(state, run)   to take one-byte elements eight to a lane
//   can_settle(), is_settled(state)    to let a loop stop early
#pragma once

#include "core/kernels.h"
#include "ops/count/accumulator.h"
#include "ops/logsumexp/accumulator.h"
#include "ops/extreme/accumulator.h"
#include "ops/norm/accumulator.h"
#include "ops/product/accumulator.h"
#include "ops/sum/accumulator.h"
#include "ops/variance/accumulator.h"

namespace dimwise::DIMWISE_TARGET {

template <class Run>
void with_norm(const ReduceCall& call, const Run& run) {
  const double order = call.parameter;
  using Common = Types<Half, BFloat16, float, Complex128, double>;
  if (order == 2)
    return with_wide_type(Common{}, call.dtype, [&]<class T>() { run(Norm<T, 2>{}); });
  if (order == 1) {
    return with_wide_type(WideTypes{}, call.dtype, [&]<class T>() { run(Norm<T, 1>{}); });
  }
  if (!is_finite(order) && !is_nan(order)) {
    return with_wide_type(Common{}, call.dtype,
                          [&]<class T>() { run(Extremes<T>{order > 0, false, true}); });
  }
  with_wide_type(Types<Complex128, double>{}, call.dtype,
                 [&]<class T>() { run(PowerNorm<T>{{{order}}}); });
}

// `Extremal` is OrderedTypes, or EveryOrderedType where narrow integers fill narrow lanes.
template <class Extremal, class Run>
void with_reducer(const ReduceCall& call, const Plan& plan, const Run& run) {
  const auto length = double(plan.along.count());
  const Reduction op = call.op;
  const bool skips_nan = call.skips_nan && !is_integral(call.dtype);
  const bool is_long = 2 * length >= ArgExtreme<float>::kNowhere;
  const DType ordered = ordered_stand_in(call.dtype);
  const DType own = call.dtype == DType::Bool ? DType::UInt8 : call.dtype;
  const bool weighted = plan.has(kSecondInput);

  const auto variance = [&]<Weights W>(auto types) {
    with_wide_type(types, call.dtype, [&]<class T>() {
      run(Variance<T, W>{length, call.parameter, op == Reduction::StandardDeviation, call.analytic,
                         call.rounding});
    });
  };
  const auto summation = [&]<Weights W>(auto types) {
    with_type(types, call.dtype,
              [&]<class T>() { run(Summation<T, W>{length, op == Reduction::Mean}); });
  };

  switch (op) {
    case Reduction::Variance:
    case Reduction::StandardDeviation:
      if (weighted && skips_nan)
        return variance.template operator()<Weights::GivenNotNan>(WideTypes{});
      if (weighted) return variance.template operator()<Weights::Given>(WideTypes{});
      if (skips_nan) return variance.template operator()<Weights::NotNan>(WideTypes{});
      return variance.template operator()<Weights::Equal>(FloatingTypes{});
    case Reduction::Sum:
    case Reduction::Mean:
      if (weighted && skips_nan)
        return summation.template operator()<Weights::GivenNotNan>(FloatingTypes{});
      if (weighted) return summation.template operator()<Weights::Given>(ArithmeticTypes{});
      if (skips_nan) return summation.template operator()<Weights::NotNan>(FloatingTypes{});
      return summation.template operator()<Weights::Equal>(ArithmeticTypes{});
    case Reduction::Product:
      return with_type(ArithmeticTypes{}, call.dtype,
                       [&]<class T>() { run(Product<T>{skips_nan}); });
    case Reduction::Min:
    case Reduction::Max:
      return with_type(
          Extremal{}, std::is_same_v<Extremal, OrderedTypes> ? ordered : own,
          [&]<class T>() { run(Extremes<T>{op == Reduction::Max, skips_nan, false}); });
    case Reduction::ArgMin:
    case Reduction::ArgMax:
      return with_type(
          OrderedTypes{}, is_long && !is_integral(ordered) ? DType::Double : ordered,
          [&]<class T>() {
            run(ArgExtreme<T>{op == Reduction::ArgMin, skips_nan, plan.has(kSecondResult)});
          });
    case Reduction::CountNonzero:
    case Reduction::Any:
    case Reduction::All:
      return with_wide_type(Types<uint8_t, float, double, Complex128, int64_t>{}, call.dtype,
                            [&]<class T>() { run(Count<T>{op}); });
    case Reduction::Norm:
      return with_norm(call, run);
    case Reduction::LogSumExp:
      return with_wide_type(Types<Half, BFloat16, float, Complex128, double>{}, call.dtype,
                            [&]<class T>() { run(LogSumExp<T>{}); });
  }
}

}  // namespace dimwise::DIMWISE_TARGET
