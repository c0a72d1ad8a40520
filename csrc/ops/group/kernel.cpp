// The kernels of groups: each takes a call from call.h, chooses the accumulator or map for its
// statistic, pass and dtype, and runs the group engine.
#include "ops/engines.h"
#include "ops/group/gradient.h"
#include "ops/group/softmax.h"
#include "ops/group/together.h"
#include "ops/group/zscore.h"
#include "ops/product/running.h"
#include "ops/sum/running.h"

#ifdef DIMWISE_GPU
#include "cuda/group/adjoint.h"
#include "cuda/group/sort.h"
#endif

namespace dimwise::DIMWISE_TARGET {

using RealTypes = Types<float, double>;

template <class T>
GroupArgExtreme<T> arg_extreme_for(Statistic statistic, DType dtype, bool skips_nan,
                                   const Filler& filler) {
  const bool is_max = statistic == Statistic::Max || statistic == Statistic::ArgMax;
  return {{is_max, dtype == DType::UInt64},
          skips_nan,
          false,
          filler.as<typename GroupArgExtreme<T>::Lane>()};
}

// Sets up an accumulator that derives from OfGroup.
template <class A>
A of_group(const GroupCall& call) {
  const StatisticRow& row = row_of(call.spec.statistic);
  A a{};
  a.spec = call.spec, a.filler = call.filler.real;
  a.layer_count = call.spec.pass == Pass::Slopes ? parameters_of(row.gradient) : 1;
  if (row.algorithm == Algorithm::Normalise) a.layer_count = kSoftmaxParameters;
  if (row.algorithm == Algorithm::Standardise) a.layer_count = z_score_parameters(call.spec.dtype);
  return a;
}

// Calls start(accumulator). This serves any kind of state from its own summary. The overloads below
// are faster, or exact for integers. One for a new kind can stand beside that kind in stats/, if it
// takes the call as `const auto&`.
template <class Kind>
void with_group_accumulator(Kind /*tag*/, const auto& call, const auto& start) {
  const auto give = [&]<class S, class T>() { start(of_group<OfGroup<S, T>>(call)); };
  with_precision(call.spec, [&]<class T>() {
    Kind::template with_summary<kGroup, Pass::Results, T>(call.spec, give);
  });
}

void with_group_accumulator(TotalsKind /*tag*/, const GroupCall& call, const auto& start) {
  if (call.spec.statistic == Statistic::Mean && call.spec.pass == Pass::Results &&
      call.spec.dtype == DType::Double)
    return start(of_group<GroupTotals<double, BoundedMean<CountedSum<double>>>>(call));
  with_wide_type(HalvesAnd<float, double>{}, call.spec.dtype,
                 [&]<class T>() { start(of_group<GroupTotals<T>>(call)); });
}

template <StateKind K, int Order, int N>
void with_group_accumulator(MomentKind<K, Order, N> /*tag*/, const GroupCall& call,
                            const auto& start) {
  with_precision(call.spec, [&]<class T>() {
    using A = std::conditional_t<is_double_precision<T>, WideGroupMoments<Order, N>,
                                 NarrowGroupMoments<Order, N>>;
    if constexpr (K == StateKind::Variance) {
      if (call.spec.pass == Pass::Gradient)  // Only a z-score reduces in this pass.
        return start(ZScoreTotals<T>{call.spec});
      if (!call.together.empty())
        return start(MomentsAndExtremes(of_group<A>(call), call.together));
    }
    start(of_group<A>(call));
  });
}

void with_group_accumulator(ExtremeKind /*tag*/, const GroupCall& call, const auto& start) {
  if (call.spec.pass == Pass::Results && !is_integral(call.spec.dtype))
    return with_precision(call.spec, [&]<class T>() { start(of_group<GroupExtreme<T>>(call)); });
  with_wide_type(Types<float, double, int64_t>{}, call.spec.dtype, [&]<class T>() {
    auto a =
        arg_extreme_for<T>(call.spec.statistic, call.spec.dtype, call.spec.skips_nan, call.filler);
    a.gives_step = call.spec.pass != Pass::Results;
    a.gives_parameters = call.spec.pass == Pass::Slopes;
    start(a);
  });
}

void with_group_accumulator(ExponentialsKind /*tag*/, const GroupCall& call, const auto& start) {
  with_precision(call.spec, [&]<class T>() {
    call.spec.pass == Pass::Gradient  // Only a softmax reduces in this pass.
        ? start(SoftmaxTotals<T>{call.spec.statistic == Statistic::LogSoftmax, call.spec.skips_nan})
        : start(of_group<GroupExponentials<T>>(call));
  });
}

void run(const GroupCall& call, const Plan& plan, Context& context) {
  const StatisticSpec& spec = call.spec;
  const auto start = [&](const auto& a) { reduce_groups(a, call.groups, plan, context); };
  if (is_integral(spec.dtype)) {
    const auto filler = call.filler.as<uint64_t>();
    if (spec.statistic == Statistic::Sum) return start(GroupOfIntegers<Sum<int64_t>>{filler});
    if (spec.statistic == Statistic::Prod) return start(GroupOfIntegers<Product<int64_t>>{filler});
  }
  with_state_kind(spec.statistic, [&](auto kind) { with_group_accumulator(kind, call, start); });
}

void run(const GroupMapCall& call, const Plan& plan, Context& context) {
  const StatisticRow& row = row_of(call.statistic);
  const auto start = [&](const auto& map) {
    map_groups(map, call.filler, call.groups, plan, context);
  };
  const auto in_precision = [&](const auto& f) { with_wide_type(RealTypes{}, call.dtype, f); };
  if (row.algorithm == Algorithm::Normalise) {
    const bool takes_log = call.statistic == Statistic::LogSoftmax;
    return in_precision([&]<class T>() {
      call.pass == Pass::Results ? start(SoftmaxOfGroup<T>{{}, takes_log})
                                 : start(SoftmaxGradientMap<T>{{}, takes_log});
    });
  }
  if (row.algorithm == Algorithm::Standardise) {
    return in_precision([&]<class T>() {
      call.pass == Pass::Results ? start(ZScoreMap<T>{{}, call.filler.real})
                                 : start(ZScoreGradientMap<T>{});
    });
  }
  if (call.pass == Pass::Results) {
    return with_type(Types<Half, BFloat16, float, double, int64_t>{}, call.dtype,
                     [&]<class T>() { start(Broadcast<T>{}); });
  }
  switch (row.gradient) {
    case GradientForm::Constant:
      return in_precision([&]<class T>() { start(ConstantGradient<T>{}); });
    case GradientForm::Linear:
      return in_precision([&]<class T>() { start(PolynomialGradient<T, 1>{}); });
    case GradientForm::Cubic:
      return start(PolynomialGradient<double, 3>{});
    case GradientForm::Bilinear:
      return start(PairGradient<double>{});
    case GradientForm::Product:
      return start(GroupProductGradient{});
    case GradientForm::Exponential:
      return in_precision([&]<class T>() { start(ExponentialGradient<T>{}); });
    case GradientForm::OneElement:
      return in_precision([&]<class T>() { start(OneElementGradient<T>{}); });
    case GradientForm::None:
    case GradientForm::Own:
      no_kernel();
  }
}

#ifdef DIMWISE_GPU
// Pass::Gradient of a scan, in the ways that only a GPU has. Returns false if none serves the call.
inline bool run_scan_gradient(const GroupScanCall& call, const Plan& plan, Context& context) {
  const Statistic statistic = call.statistic;
  const auto [exclusive, skips_nan] = call.options;
  const bool is_narrow = call.dtype != DType::Double;
  const auto both_ways = [&](const auto& forward) {
    segmented::scan_both_ways(forward, {statistic == Statistic::Prod, skips_nan},
                              TransposedScan{statistic, call.options}, call.groups, plan, context);
  };
  if (!call.finds_trace) {
    if (statistic != Statistic::Sum || !is_narrow) return false;
    skips_nan ? scan_groups(SumOfGradients{exclusive}, {}, {}, call.groups, plan, context)
              : scan_groups(GroupCumsum<float>{}, call.options, {}, call.groups, plan, context);
  } else if (statistic == Statistic::Prod) {
    both_ways(RunningProduct<double>{});
  } else if (statistic == Statistic::LogSumExp) {
    both_ways(SmallerShare{{{}, is_narrow}});
  } else {
    both_ways(arg_extreme_for<double>(statistic, DType::Double, skips_nan, {}));
  }
  return true;
}

void run(const GroupSortCall& call, const Plan& /*plan*/, Context& context) {
  segmented::sort_labels(call.labels, call.steps, call.count, call.offsets, call.order, context);
}
void run(const GroupCheckCall& call, const Plan& /*plan*/, Context& context) {
  segmented::check_groups(call, context);
}
#else
void run(const GroupSortCall& /*call*/, const Plan& /*plan*/, Context& /*context*/) { no_kernel(); }
void run(const GroupCheckCall& /*call*/, const Plan& /*plan*/, Context& /*context*/) {
  no_kernel();
}
#endif

void run(const GroupScanCall& call, const Plan& plan, Context& context) {
  const Statistic statistic = call.statistic;
  const auto start = [&](const auto& a) {
    scan_groups(a, call.options, call.filler, call.groups, plan, context);
  };
#ifdef DIMWISE_GPU
  if (call.pass == Pass::Gradient && run_scan_gradient(call, plan, context)) return;
#endif
  if (call.pass == Pass::Gradient) return start(TransposedScan{statistic, call.options});
  if (statistic == Statistic::LogSumExp) {
    if (call.pass == Pass::Slopes) return start(SmallerShare{{{}, call.dtype != DType::Double}});
    return with_wide_type(RealTypes{}, call.dtype,
                          [&]<class T>() { start(RunningLogSumExp<T>{}); });
  }
  with_wide_type(Types<float, double, int64_t>{}, call.dtype, [&]<class T>() {
    if (statistic == Statistic::Sum) return start(GroupCumsum<T>{});
    if (statistic == Statistic::Prod) return start(RunningProduct<T>{});
    auto extreme = arg_extreme_for<T>(statistic, call.dtype, call.options.skips_nan, {});
    extreme.prefers_last = !call.groups.reverse;
    start(extreme);
  });
}

}  // namespace dimwise::DIMWISE_TARGET
