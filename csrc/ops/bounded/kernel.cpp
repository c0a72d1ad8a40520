// The kernels of windows with bounds: the one that finds the bounds, and the one that chooses the
// accumulator for a statistic and pass, and runs the device's engine.
#ifdef DIMWISE_GPU
#include "cuda/segments.h"
#include "ops/bounded/gradient_cuda.h"
#else
#include "cpu/bounded/engine.h"
#include "cpu/threads.h"
#endif
#include "ops/bounded/search.h"
#include "ops/moving/accumulator.h"
#include "ops/moving/gradient.h"
#include "ops/zscore/accumulator.h"

namespace dimwise::DIMWISE_TARGET {

#ifdef DIMWISE_GPU
template <class T>
__device__ __forceinline__ bool is_in_order(const WindowBoundsCall& call, const GroupSpan& span) {
  const T* const times = static_cast<const T*>(call.times.data);
  const T now = times[span.first];
  return now * 0 == 0 && times[max(span.first - 1, span.begin)] <= now;
}

DIMWISE_KERNEL(4)
find_window_bounds(const __grid_constant__ WindowBoundsCall call) {
  DIMWISE_PATH("the search for the bounds of windows");
  const int64_t step = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  assert_offsets(call.segments, step, int64_t{gridDim.x} * blockDim.x);
  if (step >= call.segments.length) return;
  for_spans_of(call.segments, step, step + 1, [&](const GroupSpan& span) {
    find_bounds(call, span);
    if (span.is_group && call.times.data &&
        !(call.times.dtype == DType::Double ? is_in_order<double>(call, span)
                                            : is_in_order<int64_t>(call, span)))
      fail("times must be finite, and never decrease");
  });
}

void run(const WindowBoundsCall& call, const Plan& /*plan*/, Context& context) {
  launch(find_window_bounds, ceil_div(call.segments.length, tuning().block_threads), 0, call,
         context.stream());
}

void run(const BoundedGradientCall& call, const Plan& plan, Context& context) {
  *call.coverage = Coverage::All;
  if (plan.has(kResult)) differentiate_bounded(call, plan, context);
}
#else
void run(const BoundedGradientCall& call, const Plan& /*plan*/, Context& /*context*/) {
  *call.coverage = Coverage::None;
}

void run(const WindowBoundsCall& call, const Plan& /*plan*/, Context& context) {
  constexpr int64_t kSpan = 4096, kCost = 4;
  parallel_for(context, ceil_div(call.segments.length, kSpan), kCost * kSpan,
               [&](int64_t begin, int64_t end) {
                 for_spans_of(call.segments, begin * kSpan, min(end * kSpan, call.segments.length),
                              [&](const GroupSpan& span) { find_bounds(call, span); });
               });
}
#endif

void run(const BoundedCall& call, const Plan& plan, Context& context) {
  const StatisticSpec& spec = call.spec;
  const auto start = [&](const auto& accumulator) {
    slide(accumulator, call.ranges, plan, context);
  };
  // Calls f.template operator()<S>() with the summary of a pass that has only float64 kernels.
  const auto with_wide_summary = [&]<Pass P>(const auto& f) {
    with_summary<kRolling, P>(spec, [&]<class S, class T>() {
      if constexpr (is_double_precision<T>) return f.template operator()<S>();
      no_kernel();
    });
  };

  if (spec.statistic == Statistic::ZScore) {
    start(ZScoreOf<MomentsOf<CompensatedFor<double>, 2>, double, true>{{spec}});
  } else if (spec.pass == Pass::Results) {
    with_state_kind(spec.statistic, [&]<class Kind>(Kind /*tag*/) {
      const auto start_with = [&]<class S, class T>() { start(StatisticOf<S, T, true>{{spec}}); };
      if constexpr (BoundedCall::has_narrow_results(Kind::kState)) {
        if (spec.dtype == DType::Float)
          return Kind::template with_summary<kRolling, Pass::Results, float>(spec, start_with);
      }
      Kind::template with_summary<kRolling, Pass::Results, double>(spec, start_with);
    });
  } else if (is_integral(spec.dtype)) {
    start(OfIntegerBits<IndexInWindow<IndexedMaximumOf<2>>>{{{{spec}}, 0}});
  } else if (spec.pass == Pass::Indices) {
    with_wide_summary.template operator()<Pass::Indices>(
        [&]<class S>() { start(IndexInWindow<S>{{{spec}}, 0}); });
#ifdef DIMWISE_GPU
  } else {
    no_kernel();
#else
  } else if (spec.pass == Pass::Slopes) {
    with_wide_summary.template operator()<Pass::Slopes>(
        [&]<class S>() { start(SlopesOf<S, double, true>{{spec}}); });
  } else {
    const auto sum = [&]<class Terms>(Terms /*tag*/) { start(GradientOf<Terms>{spec}); };
    with_terms(spec, sum, [&] {
      using Policy = ScaledFor<double>;
      if (spec.term.power == 0) return sum(ConstantTerms<Policy>{});
      spec.term.power == 1 ? sum(PowerTerms<Policy, 1>{}) : sum(PowerTerms<Policy, 3>{});
    });
#endif
  }
}

}  // namespace dimwise::DIMWISE_TARGET
