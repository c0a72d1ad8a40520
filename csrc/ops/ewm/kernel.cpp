// The kernel of ewm: takes an EwmCall, chooses the accumulator for its statistic, pass and dtype,
// and runs the scan engine.
#include "ops/engines.h"
#include "ops/moving/ewm.h"
#include "ops/moving/fastest_form.h"
#include "ops/zscore/accumulator.h"

namespace dimwise::DIMWISE_TARGET {

void run(const EwmCall& call, const Plan& plan, Context& context) {
  const StatisticSpec& spec = call.spec;
  const auto start = [&](const auto& accumulator) { scan(accumulator, {}, plan, context); };

  if (spec.pass == Pass::Gradient)
    return start(EwmGradient<PowerTerms<ScaledFor<double>, 1>>{spec, call.decay.adjusts});
  if (spec.pass == Pass::Slopes) {
    return with_summary<kEwm, Pass::Slopes>(
        spec, [&]<class S, class T>() { start(EwmSlopes<S, T>{{spec, call.decay}}); });
  }
  // The float32 accumulators take only ordinary arguments. The float64 ones take any.
  StatisticSpec chosen = spec;
  if (!is_moderate(call.decay) || !has_narrow_options(spec)) chosen.dtype = DType::Double;
  with_summary<kEwm, Pass::Results>(chosen, [&]<class S, class T>() {
    as_is_or_standardised<S>(fastest_form(EwmAccumulator<S, T>{chosen, call.decay}), start);
  });
}

}  // namespace dimwise::DIMWISE_TARGET
