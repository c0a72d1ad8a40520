// Which summary serves a statistic. Only the commonest are compiled for float32 too.
#pragma once

#include "ops/moving/accumulator.h"
#include "ops/moving/gradient.h"

namespace dimwise::DIMWISE_TARGET {

template <class F>
void with_precision(const Moving& moving, const F& f) {
  with_wide_type(Types<float, double>{}, moving.dtype, f);
}

// Calls f.template operator()<Summary, T>(), for any statistic but an extreme. `TotalsCare` is that
// of a plain sum.
template <template <class> class TotalsCare, bool AllHaveFloats, class F>
void with_summary(const Moving& moving, const F& f) {
  const auto in_precision = [&]<class T>() {
    using Rare = std::conditional_t<AllHaveFloats, T, double>;
    switch (moving.statistic) {
      case Statistic::Var:
      case Statistic::Std:
        return f.template operator()<MomentsOf<DigitsOf<T>, 2>, T>();
      case Statistic::Skew:
      case Statistic::Kurtosis:
        return f.template operator()<MomentsOf<DigitsOf<Rare>, 4>, Rare>();
      case Statistic::Cov:
      case Statistic::Corr:
        return f.template operator()<MomentsOf<DigitsOf<Rare>, 2, 2>, Rare>();
      case Statistic::Prod:
        return f.template operator()<NonzeroFactors, double>();
      case Statistic::LogSumExp:
        return f.template operator()<ExponentialsOf<double>, double>();
      default:
        return f.template operator()<Totals<TotalsCare<T>>, T>();
    }
  };
  with_precision(moving, in_precision);
}

}  // namespace dimwise::DIMWISE_TARGET
