// The kernel of rolling: takes a RollingCall, chooses the accumulator for its statistic, pass and
// dtype, and runs the window engine. In Phase::Measure it only writes 1 if its Pass::Gradient is
// the whole of backward, and 0 if that is the second pass of one term.
#include "ops/engines.h"
#include "ops/moving/accumulator.h"
#include "ops/moving/gradient.h"

#ifdef DIMWISE_GPU
#include "ops/rolling/accumulators_cuda.h"
#endif

namespace dimwise::DIMWISE_TARGET {

inline void answer_measure(const Plan& plan, int64_t answer) {
  *static_cast<int64_t*>(plan.operands[kResult].data) = answer;
}

#ifdef DIMWISE_GPU

// Pass::Gradient reads the inputs, and as its step input the gradient of the results.
void run(const RollingCall& call, const Plan& plan, Context& context) {
  if (plan.phase == Phase::Measure) return answer_measure(plan, 1);
  const StatisticSpec& spec = call.spec;
  if (spec.pass == Pass::Results) {
    return with_summary<kRolling, Pass::Results>(
        spec, [&]<class S, class T>() { slide_results<S, T>(call, plan, context); });
  }
  if (spec.pass == Pass::Gradient) {
    return with_state_kind(spec.statistic, [&]<class Kind>(Kind /*tag*/) {
      with_precision(spec, [&]<class T>() { slide_gradient_of<Kind, T>(call, plan, context); });
    });
  }
  if (spec.pass != Pass::Indices) no_kernel();
  if (is_integral(spec.dtype)) {
    using A = Retyped<OfIntegerBits<IndexInWindow<IndexedMaximumOf<2>>>, double, int64_t>;
    return slide(A{{{{{spec}}, double(call.window.first)}}}, call.window, plan, context);
  }
  const DType dtype = plan.operands[kInput].dtype;
  const bool fits_float = dtype == DType::Float || size_of(dtype) <= 2;
  fits_float ? slide_indices<float>(call, plan, context)
             : slide_indices<double>(call, plan, context);
}

#else

// Sums about a pivot that is an outlier lose up to about 10 ulp for each element that they take in.
// A float64 window may lose 4 ulp for each of its elements. So a state that takes in at most a
// quarter of the window between merges needs no compensation.
template <class A>
struct InShortTiles : A {
  static constexpr int kFewestTiles = 4;
};
// In a shorter window, the extra merges cost more than compensation.
inline constexpr int64_t kLongWindow = 48;

void run(const RollingCall& call, const Plan& plan, Context& context) {
  if (plan.phase == Phase::Measure) return answer_measure(plan, 0);
  const StatisticSpec& spec = call.spec;
  const auto start = [&](const auto& accumulator) {
    slide(accumulator, call.window, plan, context);
  };

  if (spec.pass == Pass::Gradient) {
    const auto sum = [&]<class Terms>(Terms /*tag*/) { start(GradientOf<Terms>{spec}); };
    return with_terms(spec, sum, [&] {
      if (spec.term.power > 1) return sum(PowerTerms<ScaledFor<double>, 3>{});
      with_precision(spec, [&]<class T>() {
        spec.term.power == 0 ? start(GradientOf<ConstantTerms<ScaledFor<double>>, T>{spec})
                             : start(GradientOf<PowerTerms<ScaledFor<T>, 1>, T>{spec});
      });
    });
  }
  if (spec.pass == Pass::Indices) {
    const auto first = double(call.window.first);
    if (is_integral(spec.dtype))
      return start(OfIntegerBits<IndexInWindow<IndexedMaximumOf<2>>>{{{{spec}}, first}});
    return with_summary<kRolling, Pass::Indices>(
        spec, [&]<class S, class>() { start(IndexInWindow<S>{{{spec}}, first}); });
  }
  if (row_of(spec.statistic).state == StateKind::Variance && spec.dtype == DType::Double &&
      call.window.size() >= kLongWindow) {
    using S = MomentsOf<ScaledFor<double>, 2>;
    return spec.pass == Pass::Slopes ? start(InShortTiles<SlopesOf<S, double, true>>{{{spec}}})
                                     : start(InShortTiles<StatisticOf<S, double, true>>{{{spec}}});
  }
  if (spec.pass == Pass::Slopes) {
    return with_summary<kRolling, Pass::Slopes>(
        spec, [&]<class S, class T>() { start(SlopesOf<S, T, true>{{spec}}); });
  }
  with_summary<kRolling, Pass::Results>(
      spec, [&]<class S, class T>() { start(StatisticOf<S, T, true>{{spec}}); });
}

#endif

}  // namespace dimwise::DIMWISE_TARGET
