#include "ops/engines.h"
#include "ops/ewm/accumulator.h"
#include "ops/ewm/call.h"
#include "ops/moving/choice.h"

namespace dimwise::DIMWISE_TARGET {

void run(const EwmCall& call, const Plan& plan, Context& context) {
  const Moving& moving = call.moving;
  const auto start = [&](const auto& accumulator) { scan(accumulator, {}, plan, context); };

  if (moving.pass == Pass::Gradient)
    return start(FadingGradient<PowerTerms<RangeOf<double>, 1>>{moving, call.decay.adjusts});
  if (is_wide_mean(moving))
    return start(Fading<BoundedMean<Totals<RangeOf<double>>>, double>{moving, call.decay});
  const auto weigh = [&]<class S, class T>() {
    moving.pass == Pass::Slopes ? start(FadingSlopes<S, T>{{moving, call.decay}})
                                : start(Fading<S, T>{moving, call.decay});
  };
  if (takes_pairs(moving.statistic))
    return weigh.operator()<MomentsOf<RangeOf<double>, 2, 2, true>, double>();
  with_precision(moving, [&]<class T>() {
    is_linear(moving.statistic) ? weigh.template operator()<Totals<RangeOf<T>>, T>()
                                : weigh.template operator()<MomentsOf<RangeOf<T>, 2, 1, true>, T>();
  });
}

}  // namespace dimwise::DIMWISE_TARGET
