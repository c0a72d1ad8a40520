// The calls that the kernels of rolling, expanding and ewm take. Each gives a statistic for every
// step of a line. The kernels have folders of their own, so that they compile in parallel.
#pragma once

#include "core/context.h"
#include "stats/spec.h"

namespace dimwise {

inline constexpr int kMostTerms = 4;  // of a gradient

struct RollingCall {
  StatisticSpec spec;
  WindowBounds window;
};

// A call of rolling in which each step has bounds of its own. On the CPU its operands are float64,
// except for narrow results. With Pass::Indices, its step input is the start of each window.
struct BoundedCall {
  StatisticSpec spec;
  StepRanges ranges;

  // Whether Pass::Results also has a kernel for float32 operands.
  static constexpr bool has_narrow_results(StateKind state) {
    return state == StateKind::Totals || state == StateKind::Variance ||
           state == StateKind::Extreme;
  }
};

// How much of a gradient a kernel has written. A GPU always writes all of it.
enum class Coverage : uint8_t {
  None,      // The call needs the passes of stats/spec.h.
  Interior,  // That of the elements which lie only in complete windows.
  All,
};

// The whole gradient of rolling by its first input. The plan has the inputs and the gradient of the
// results, which is in StatisticSpec::kStepInput.
struct RollingGradientCall {
  StatisticSpec spec;
  WindowBounds window;
  Coverage* coverage;  // The kernel sets this.
};

// The same for windows with bounds. With a plan of no operands, it only asks for the coverage.
struct BoundedGradientCall {
  StatisticSpec spec;
  StepRanges ranges;
  Coverage* coverage;  // The kernel sets this, to None or All.
  int term_count = 0;
  Term terms[kMostTerms]{};
};

struct ExpandingCall {
  StatisticSpec spec;
};

// Whether a variance without scales takes this correction. Its divisor is squared, and must not
// overflow.
constexpr bool is_narrow_correction(double correction) {
  return -0x1p100 < correction && correction < 0x1p100;
}

// The same for a z-score's `eps` too.
constexpr bool has_narrow_options(const StatisticSpec& spec) {
  return is_narrow_correction(spec.correction) &&
         (spec.eps == 0 || (0x1p-200 < spec.eps && spec.eps < 0x1p100));
}

// The weights of ewm.
struct Decay {
  double alpha = 0;
  bool adjusts = true;
  bool ignores_nan = false;
  double min_decay = 0;  // Lower bound on the factor by which a run of NaN scales earlier weights.
};

struct EwmCall {
  StatisticSpec spec;
  Decay decay;
};

// The whole gradient of expanding or ewm by its first input. Its plan is a RollingGradientCall's.
struct MovingGradientCall {
  StatisticSpec spec;
  std::optional<Decay> decay;  // only for ewm
  Coverage* coverage;          // The kernel sets this, to None or All.
  int term_count = 0;
  Term terms[kMostTerms]{};
};

}  // namespace dimwise
