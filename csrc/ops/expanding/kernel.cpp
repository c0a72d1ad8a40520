// The kernel of expanding: takes an ExpandingCall, chooses the accumulator for its statistic, pass
// and dtype, and runs the scan engine.
#include "ops/engines.h"
#include "ops/moving/accumulator.h"
#include "ops/moving/fastest_form.h"
#include "ops/moving/gradient.h"
#include "ops/zscore/accumulator.h"

namespace dimwise::DIMWISE_TARGET {

void run(const ExpandingCall& call, const Plan& plan, Context& context) {
  const StatisticSpec& spec = call.spec;
  const auto start = [&](const auto& accumulator) { scan(accumulator, {}, plan, context); };

  if (spec.pass == Pass::Gradient) {
    const auto sum = [&]<class Terms>(Terms /*tag*/) {
      start(WithStepInput<GradientOf<Terms>>{{spec}});
    };
    return with_terms(spec, sum, [&] {
      if (spec.term.power == 0) return sum(ConstantTerms<CompensatedFor<double>>{});
      if (spec.term.power > 1 || spec.dtype == DType::Double)
        return sum(PowerTerms<CompensatedFor<double>, 3>{});
      sum(PowerTerms<CompensatedFor<float>, 1>{});
    });
  }
  if (is_integral(spec.dtype))
    return start(OfIntegerBits<StatisticOf<IndexedMaximumOf<2>, double, false>>{{{spec}}});
  if (spec.pass == Pass::Slopes) {
    return with_summary<kExpanding, Pass::Slopes>(spec, [&]<class S, class T>() {
      start(WithStepInput<SlopesOf<S, double, false, T>>{{{spec}}});
    });
  }
  // The float32 variance has limits on the length and correction. The float64 one has none.
  StatisticSpec chosen = spec;
  if (row_of(spec.statistic).state == StateKind::Variance &&
      !(plan.length <= kMostNarrowWeight && has_narrow_options(spec)))
    chosen.dtype = DType::Double;
  const auto give = [&]<class S, class T>() {
    as_is_or_standardised<S>(fastest_form(StatisticOf<S, T, false>{{chosen}}), start);
  };
  spec.pass == Pass::Indices ? with_summary<kExpanding, Pass::Indices>(chosen, give)
                             : with_summary<kExpanding, Pass::Results>(chosen, give);
}

}  // namespace dimwise::DIMWISE_TARGET
