// The calls that the kernels of rolling, expanding and ewm take. Each gives a statistic for every
// step of a line. The kernels have folders of their own, so that they compile in parallel.
#pragma once

#include "core/context.h"
#include "stats/spec.h"

namespace dimwise {

struct RollingCall {
  StatisticSpec spec;
  WindowBounds window;
};

struct ExpandingCall {
  StatisticSpec spec;
};

// The greatest total weight, in units of the last value's, at which the variance of scan_moments.h
// is accurate in float32.
inline constexpr int64_t kMostNarrowWeight = int64_t{1} << 28;

// Whether that variance takes this correction. Its divisor is squared, and must not overflow.
constexpr bool is_narrow_correction(double correction) {
  return -0x1p100 < correction && correction < 0x1p100;
}

// The weights of ewm.
struct Decay {
  double alpha = 0;
  bool adjusts = true;
  bool ignores_nan = false;
  double min_decay = 0;  // Lower bound on the factor by which a run of NaN scales earlier weights.

  // Whether no weight is 0, and each value has enough of the total for scan_moments.h.
  constexpr bool is_moderate() const { return alpha < 1 && alpha * kMostNarrowWeight >= 1; }
};

struct EwmCall {
  StatisticSpec spec;
  Decay decay;
};

// The whole gradient of expanding or ewm by its first input, which only a GPU computes in one call.
// The plan has the inputs and the gradient of the results, which is in StatisticSpec::kStepInput.
struct MovingGradientCall {
  static constexpr int kMostTerms = 4;

  StatisticSpec spec;
  std::optional<Decay> decay;  // only for ewm
  int term_count = 0;
  Term terms[kMostTerms]{};
};

}  // namespace dimwise
