#include "ops/engines.h"
#include "ops/group/gradient.h"
#include "ops/group/softmax.h"
#include "ops/product/running.h"
#include "ops/sum/running.h"

namespace dimwise::DIMWISE_TARGET {

using RealTypes = Types<float, double>;

template <class T>
Leader<T> leader_for(Statistic statistic, DType dtype, bool skips_nan, const Filler& filler) {
  const bool is_max = statistic == Statistic::Max || statistic == Statistic::ArgMax;
  return {
      {is_max, dtype == DType::UInt64}, skips_nan, false, filler.as<typename Leader<T>::Lane>()};
}

void run(const GroupCall& call, const Plan& plan, Context& context) {
  const Moving& moving = call.moving;
  const Statistic statistic = moving.statistic;
  const bool gives_slopes = moving.pass == Pass::Slopes, is_exact = is_integral(moving.dtype);
  const auto start = [&](const auto& a) { reduce_groups(a, call.groups, plan, context); };
  const auto summarise = [&]<class A>(A a) {
    a.moving = moving, a.filler = call.filler.real;
    start(a);
  };

  if (is_extreme(statistic) && (is_index(statistic) || gives_slopes || is_exact)) {
    return with_wide_type(Types<float, double, int64_t>{}, moving.dtype, [&]<class T>() {
      Leader<T> leader = leader_for<T>(statistic, moving.dtype, moving.skips_nan, call.filler);
      leader.gives_step = is_index(statistic) || gives_slopes;
      leader.gives_parameters = gives_slopes;
      start(leader);
    });
  }
  if (is_exact) {
    const auto filler = call.filler.as<uint64_t>();
    return statistic == Statistic::Sum ? start(GroupOfIntegers<Sum<int64_t>>{filler})
                                       : start(GroupOfIntegers<Product<int64_t>>{filler});
  }
  if (statistic == Statistic::Prod) return summarise(OfGroup<NonzeroFactors, double>{});
  if (is_wide_mean(moving))
    return summarise(GroupTotals<double, BoundedMean<CountedSum<double>>>{});
  if (is_linear(statistic) || statistic == Statistic::Count) {
    return with_wide_type(HalvesAnd<float, double>{}, moving.dtype,
                          [&]<class T>() { summarise(GroupTotals<T>{}); });
  }
  with_wide_type(RealTypes{}, moving.dtype, [&]<class T>() {
    const auto moments = [&]<int Order, int N>() {
      if constexpr (is_double_precision<T>) {
        summarise(OfGroup<MomentsOf<DigitsOf<T>, Order, N>, T>{});
      } else {
        summarise(NarrowGroupMoments<Order, N>{});
      }
    };
    if (is_extreme(statistic)) return summarise(GroupExtreme<T>{});
    if (is_softmax(statistic) && moving.pass == Pass::Gradient)
      return start(SoftmaxTotals<T>{statistic == Statistic::LogSoftmax, moving.skips_nan});
    if (statistic == Statistic::LogSumExp || is_softmax(statistic))
      return summarise(GroupExponentials<T>{});
    if (is_spread(statistic)) return moments.template operator()<2, 1>();
    takes_pairs(statistic) ? moments.template operator()<2, 2>()
                           : moments.template operator()<4, 1>();
  });
}

void run(const GroupMapCall& call, const Plan& plan, Context& context) {
  const Statistic statistic = call.statistic;
  const auto start = [&](const auto& map) {
    map_groups(map, call.filler, call.groups, plan, context);
  };
  if (is_softmax(statistic)) {
    const bool takes_log = statistic == Statistic::LogSoftmax;
    return with_wide_type(RealTypes{}, call.dtype, [&]<class T>() {
      call.pass == Pass::Results ? start(SoftmaxOfGroup<T>{{}, takes_log})
                                 : start(BySoftmax<T>{{}, takes_log});
    });
  }
  if (call.pass == Pass::Results) {
    return with_type(Types<Half, BFloat16, float, double, int64_t>{}, call.dtype,
                     [&]<class T>() { start(Broadcast<T>{}); });
  }
  if (statistic == Statistic::Prod) return start(ByOtherFactors{});
  if (takes_pairs(statistic)) return start(ByPair<double>{});
  if (parameters_of(statistic) == 5) return start(ByPolynomial<double, 3>{});
  with_wide_type(RealTypes{}, call.dtype, [&]<class T>() {
    if (is_linear(statistic)) return start(ToEachNumber<T>{});
    if (is_extreme(statistic)) return start(ToTheLeader<T>{});
    is_spread(statistic) ? start(ByPolynomial<T, 1>{}) : start(ByShare<T>{});
  });
}

void run(const GroupScanCall& call, const Plan& plan, Context& context) {
  const Statistic statistic = call.statistic;
  const auto start = [&](const auto& a) {
    scan_groups(a, call.options, call.filler, call.groups, plan, context);
  };
  if (call.pass == Pass::Gradient) return start(TransposedScan{statistic, call.options});
  if (statistic == Statistic::LogSumExp) {
    if (call.pass == Pass::Slopes) return start(SmallerShare{{{}, call.dtype != DType::Double}});
    return with_wide_type(RealTypes{}, call.dtype,
                          [&]<class T>() { start(RunningLogSumExp<T>{}); });
  }
  with_wide_type(Types<float, double, int64_t>{}, call.dtype, [&]<class T>() {
    if (statistic == Statistic::Sum) return start(RunningSum<T>{});
    if (statistic == Statistic::Prod) return start(RunningProduct<T>{});
    Leader<T> leader = leader_for<T>(statistic, call.dtype, call.options.skips_nan, {});
    leader.prefers_last = !call.groups.reverse;
    start(leader);
  });
}

}  // namespace dimwise::DIMWISE_TARGET
