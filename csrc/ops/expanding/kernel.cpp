#include "ops/engines.h"
#include "ops/expanding/call.h"
#include "ops/moving/choice.h"

namespace dimwise::DIMWISE_TARGET {

void run(const ExpandingCall& call, const Plan& plan, Context& context) {
  const Moving& moving = call.moving;
  const auto start = [&](const auto& accumulator) { scan(accumulator, {}, plan, context); };

  if (moving.pass == Pass::Gradient) {
    const auto sum = [&]<class Terms>(Terms /*tag*/) {
      start(Stepping<GradientOf<Terms>>{{moving}});
    };
    if (moving.statistic == Statistic::Prod) return sum(ScaledTerms<true>{});
    if (moving.statistic == Statistic::LogSumExp) return sum(ScaledTerms<false>{});
    if (moving.term.power == 0) return sum(ConstantTerms<DigitsOf<double>>{});
    if (moving.term.power > 1 || moving.dtype == DType::Double)
      return sum(PowerTerms<DigitsOf<double>, 3>{});
    return sum(PowerTerms<DigitsOf<float>, 1>{});
  }
  if (is_integral(moving.dtype))
    return start(OfIntegerBits<StatisticOf<FirstHighestOf<2>, double, false>>{{{moving}}});
  if (is_wide_mean(moving))
    return start(StatisticOf<BoundedMean<Totals<DigitsOf<double>>>, double, false>{{moving}});
  const auto summarise = [&]<class S, class T>() {
    moving.pass == Pass::Slopes ? start(Stepping<SlopesOf<S, double, false, T>>{{{moving}}})
                                : start(StatisticOf<S, T, false>{{moving}});
  };
  if (!is_extreme(moving.statistic)) return with_summary<DigitsOf, false>(moving, summarise);
  if (moving.pass == Pass::Results && moving.dtype != DType::Double)
    return start(StatisticOf<Highest, float, false>{{moving}});
  summarise.operator()<FirstHighest, double>();
}

}  // namespace dimwise::DIMWISE_TARGET
