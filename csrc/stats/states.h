// Maps a StateKind of the table to the type that implements it. This is the only switch on the kind
// of state: kernels and whole-tensor forms ask that type for what they need, so one that lacks a
// member fails to compile. Each such type has
//
//   kState
//   with_summary<E, P, T>(spec, f)   calls f.template operator()<Summary, Element>(), with the
//                                    summary (summary.h) for extent E, pass P and element type T
//   WholeTensor<Policy, IsWeighted>  the summary to run on whole tensors. See ops/moving/doubling.h
//   of_groups(groups, spec, x, y)    the state of each group, from sums over whole tensors. See
//                                    ByGroups in ops/group/composed.h
//
// The group kernel runs the same summary, unless with_group_accumulator() has an overload for the
// type. A summary that depends on the order of its samples needs one. See ops/group/kernel.cpp.
#pragma once

#include <stdexcept>

#include "stats/ends.h"
#include "stats/exponentials.h"
#include "stats/extremes.h"
#include "stats/moments.h"
#include "stats/product.h"
#include "stats/totals.h"

namespace dimwise::DIMWISE_TARGET {

// For a call that no op makes.
[[noreturn]] inline void no_kernel() {
  throw std::logic_error("dimwise: no kernel takes this call");
}

// Calls f with an object of the type that implements the statistic's state.
template <class F>
auto with_state_kind(Statistic statistic, const F& f) {
  switch (row_of(statistic).state) {
    case StateKind::Totals:
      return f(TotalsKind{});
    case StateKind::Variance:
      return f(MomentKind<StateKind::Variance, 2, 1>{});
    case StateKind::Shape:
      return f(MomentKind<StateKind::Shape, 4, 1>{});
    case StateKind::Covariance:
      return f(MomentKind<StateKind::Covariance, 2, 2>{});
    case StateKind::Extreme:
      return f(ExtremeKind{});
    case StateKind::Product:
      return f(ProductKind{});
    case StateKind::Exponentials:
      return f(ExponentialsKind{});
    case StateKind::Ends:
      return f(EndsKind{});
    case StateKind::None:
      break;
  }
  no_kernel();
}

// Calls f.template operator()<T>() with float or double, whichever holds the call's elements.
template <class F>
void with_precision(const StatisticSpec& spec, const F& f) {
  with_wide_type(Types<float, double>{}, spec.dtype, f);
}

// Whether any row of the table runs this state in this moving extent and pass.
constexpr bool is_needed(StateKind state, ExtentKind extent, Pass pass) {
  for (const StatisticRow& row : kStatistics) {
    if (row.state != state || !(row.extents & extent)) continue;
    // A window sends the gradient of a picked element straight to its index.
    const bool scatters = extent == kRolling && row.gradient == GradientForm::OneElement;
    const Pass backward = scatters ? Pass::Indices : Pass::Slopes;
    if (pass == forward_pass(row) || (pass == backward && row.gradient != GradientForm::None))
      return true;
  }
  return false;
}

// Calls f.template operator()<Summary, Element>() for the call's statistic. It compiles f only for
// what the table needs.
template <ExtentKind E, Pass P, class F>
void with_summary(const StatisticSpec& spec, const F& f) {
  with_state_kind(spec.statistic, [&]<class Kind>(Kind /*tag*/) {
    if constexpr (is_needed(Kind::kState, E, P)) {
      with_precision(spec, [&]<class T>() { Kind::template with_summary<E, P, T>(spec, f); });
    } else {
      no_kernel();
    }
  });
}

}  // namespace dimwise::DIMWISE_TARGET
