// The calls for the covariance or correlation of two inputs, and for the map that gives their
// gradients.
#pragma once

#include <cmath>

#include "core/context.h"
#include "stats/spec.h"

namespace dimwise {

// Statistic 0 is the result. Each input then has three: its mean, what the rounding of that mean
// lost, and its standard deviation with no correction.
struct CovarianceCall {
  static constexpr Slot kOther = input_slot(1);

  DType dtype;  // of both inputs
  bool correlates;
  double correction;
};

// What the map makes its coefficients from.
enum class Slopes : uint8_t { Given, OfCovariance, OfCorrelation };

// The slope, covariance or correlation of the pairs that have no NaN, or the parameters of its
// gradient. See present_pairs.h.
struct PresentPairsCall {
  StatisticSpec spec;

  static PresentPairsCall of(Statistic statistic, DType dtype, double correction,
                             Pass pass = Pass::Results) {
    const double fewest = statistic != Statistic::Cov ? 2
                          : correction < 0            ? 1
                                                      : std::floor(correction) + 1;
    return {{.statistic = statistic,
             .dtype = dtype,
             .min_periods = fewest,
             .correction = correction,
             .pass = pass}};
  }
};

struct PresentPairsGradientCall {
  DType dtype;
};

struct TwoSlopesCall {
  DType dtype;
  Slopes slopes = Slopes::Given;
  double divisor = 1;  // n - correction for a covariance of n pairs, and n for a correlation
};

}  // namespace dimwise
