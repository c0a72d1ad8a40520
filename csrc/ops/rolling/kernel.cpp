#include "ops/engines.h"
#include "ops/moving/choice.h"
#include "ops/rolling/call.h"

namespace dimwise::DIMWISE_TARGET {

// Sums about an outlier lose up to some 10 ulp for each element that they take in. A float64 window
// is allowed 4 for each of its own, so if its tiles are a quarter of it, it need not compensate.
template <class A>
struct InShortTiles : A {
  static constexpr int kFewestTiles = 4;
};
inline constexpr int64_t kLongWindow = 48;  // for such tiles to pay for their merges

void run(const RollingCall& call, const Plan& plan, Context& context) {
  const Moving& moving = call.moving;
  const Statistic statistic = moving.statistic;
  const auto start = [&](const auto& accumulator) {
    slide(accumulator, call.window, plan, context);
  };

  if (moving.pass == Pass::Gradient) {
    if (statistic == Statistic::Prod) return start(GradientOf<ScaledTerms<true>>{moving});
    if (statistic == Statistic::LogSumExp) return start(GradientOf<ScaledTerms<false>>{moving});
    if (moving.term.power > 1) return start(GradientOf<PowerTerms<RangeOf<double>, 3>>{moving});
    return with_precision(moving, [&]<class T>() {
      moving.term.power == 0 ? start(GradientOf<ConstantTerms<RangeOf<double>>, T>{moving})
                             : start(GradientOf<PowerTerms<RangeOf<T>, 1>, T>{moving});
    });
  }
  const auto first = double(call.window.first);
  if (is_integral(moving.dtype))
    return start(OfIntegerBits<IndexInWindow<FirstHighestOf<2>>>{{{{moving}}, first}});
  if (is_index(statistic)) return start(IndexInWindow<FirstHighest>{{{moving}}, first});
  if (is_wide_mean(moving))
    return start(StatisticOf<BoundedMean<Totals<RangeOf<double>>>, double, true>{{moving}});
  if (is_extreme(statistic))
    return with_precision(moving,
                          [&]<class T>() { start(StatisticOf<Highest, T, true>{{moving}}); });

  if (is_spread(statistic) && moving.dtype == DType::Double && call.window.size() >= kLongWindow) {
    using S = MomentsOf<RangeOf<double>, 2>;
    return moving.pass == Pass::Slopes
               ? start(InShortTiles<SlopesOf<S, double, true>>{{{moving}}})
               : start(InShortTiles<StatisticOf<S, double, true>>{{{moving}}});
  }
  with_summary<RangeOf, true>(moving, [&]<class S, class T>() {
    moving.pass == Pass::Slopes ? start(SlopesOf<S, T, true>{{moving}})
                                : start(StatisticOf<S, T, true>{{moving}});
  });
}

}  // namespace dimwise::DIMWISE_TARGET
