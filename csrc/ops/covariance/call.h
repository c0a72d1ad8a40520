// The calls for the covariance or correlation of two inputs, and for the map that gives their
// gradients.
#pragma once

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

// The slope over the pairs that have no NaN, or the parameters of its gradient. See slope.h.
struct SlopeCall {
  StatisticSpec spec;
};

struct SlopeGradientCall {
  DType dtype;
};

struct TwoSlopesCall {
  DType dtype;
  Slopes slopes = Slopes::Given;
  double divisor = 1;  // n - correction for a covariance of n pairs, and n for a correlation
};

}  // namespace dimwise
